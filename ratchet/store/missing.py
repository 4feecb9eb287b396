"""A look-up that found nothing."""

from ratchet.config.errors import UserError


class NotFound(UserError):
    """An id names nothing. Over HTTP it is a 404."""
