"""Writes docs/reference/ from the source: python -m scripts.references"""
