"""Stands between a live agent and its own skills: git holds every version, and guard.db the record."""
