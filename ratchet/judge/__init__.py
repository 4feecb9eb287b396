"""The model cascade and drift."""
