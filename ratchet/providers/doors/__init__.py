"""The ways in to a provider: each has its own URL, credentials and body."""
