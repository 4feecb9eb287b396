"""The agents that can play a golden."""
