"""Runs notifications beside the servers."""

from ratchet.control.health import Status
from ratchet.daemon.services import Services


async def notify_forever(services: Services) -> None:
    """Runs until it is cancelled, and never raises. With no webhook it returns at once."""


async def notify_status(services: Services) -> tuple[Status, str]:
    """For doctor. It sends nothing."""
    return "warn", "Notifications are not sent yet."
