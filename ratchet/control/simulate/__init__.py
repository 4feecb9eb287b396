"""Shipped edits put through the gate, on a private copy for each visitor."""
