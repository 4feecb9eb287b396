"""Tells a regression from noise: what to replay next, and what the replays so far prove."""
