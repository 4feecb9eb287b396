"""What isolates a replayed agent."""
