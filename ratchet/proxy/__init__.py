"""Admit, reserve, forward, settle, record."""
