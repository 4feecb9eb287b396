"""The verdict benchmark."""
