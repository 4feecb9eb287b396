"""Reservations, caps and keys."""
