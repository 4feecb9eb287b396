"""Every JSON route but the arena's."""

from ratchet.api.v1 import events

ROUTES = [*events.ROUTES]
