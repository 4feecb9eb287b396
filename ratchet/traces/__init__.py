"""Runs, goldens, slots and personal data."""
