"""The checks of `ratchet doctor`, by subject."""
