"""What the commands, the API and the pages all report. The keys of their JSON are public."""
