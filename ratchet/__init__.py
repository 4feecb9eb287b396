"""Ratchet: a hard spend cap and regression tests for LLM agents.

No Python name is public. The commands, settings and HTTP routes are the interface.
"""

__version__ = "0.1.0"
