"""The guard, Simulate, notifications, and what the commands and the API both report."""
