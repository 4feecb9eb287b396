"""A verdict as text, JSON, Markdown and JUnit."""
