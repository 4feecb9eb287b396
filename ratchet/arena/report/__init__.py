"""A tournament as one HTML file that needs nothing else."""
