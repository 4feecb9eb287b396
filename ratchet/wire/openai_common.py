"""What OpenAI's three dialects share."""

from decimal import Decimal
from typing import Any

from ratchet.wire.errors import ApiError
from ratchet.wire.jsonio import Json, as_object, as_text
from ratchet.wire.usage import NotCredibleError

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_envelope(error: ApiError) -> Json:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "server_error")
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


def error_message(body: Json) -> str | None:
    error = body.get("error")
    return (as_text(as_object(error).get("message")) or str(error)) if error else None


def reported_cost(usage: Json) -> Decimal | None:
    """A router's own figure. With the user's provider key behind it, the provider bills on top."""
    if type(usage.get("cost")) not in (int, float):
        return None
    cost = _usd(usage["cost"])
    if usage.get("is_byok") is not True:
        return cost
    upstream = as_object(usage.get("cost_details")).get("upstream_inference_cost")
    return None if upstream is None else cost + _usd(upstream)


def _usd(value: Any) -> Decimal:
    if type(value) not in (int, float) or not 0 <= value <= 10**6:
        raise NotCredibleError
    return Decimal(str(value))
