"""The battle page and the audience vote."""
