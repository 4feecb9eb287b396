"""Where skill text sits in a run, and the run as it would read with another version of that text."""
