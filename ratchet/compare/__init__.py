"""Canonical arguments, tool classes and findings."""
