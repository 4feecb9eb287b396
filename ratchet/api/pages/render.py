"""Turns a template into a page."""

import functools
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.responses import HTMLResponse, Response

from ratchet.api.route import Visit
from ratchet.wire.errors import ApiError


@functools.cache
def _templates(folder: Path) -> Environment:
    loader = FileSystemLoader(folder / "templates")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, auto_reload=False)


async def render(visit: Visit, template: str, *, status: int = 200, **context: Any) -> Response:
    templates = _templates(visit.backend.config.settings.ratchet_dashboard_dist)
    return HTMLResponse(templates.get_template(template).render(context), status)


async def render_error(visit: Visit, error: ApiError) -> Response:
    return await render(visit, "error.html", status=error.status, error=error)
