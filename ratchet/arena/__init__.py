"""Ranks models on the same prompts, by a jury of models or by people."""
