"""The battle page and the audience vote."""

from ratchet.api.route import Route

ROUTES: list[Route] = []
