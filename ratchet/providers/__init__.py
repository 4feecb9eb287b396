"""Reaching an upstream, and what it charges."""
