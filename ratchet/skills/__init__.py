"""Skill files and git."""
