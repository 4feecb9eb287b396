"""Bless, select, sample, decide."""
