"""Every JSON route but the arena's."""

from ratchet.api.v1 import events, goldens, host, runs, simulate, verdicts

ROUTES = [*host.ROUTES, *runs.ROUTES, *goldens.ROUTES, *verdicts.ROUTES, *simulate.ROUTES, *events.ROUTES]
