"""Every page of the dashboard."""

from ratchet.api.pages import static
from ratchet.api.route import Route

ROUTES: list[Route] = [*static.ROUTES]
