"""What voids a measurement."""


class TrialError(Exception):
    """A server failed, or did less work than it was credited with. No figure is reported."""
