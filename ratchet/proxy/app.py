"""The proxy's HTTP routes, with no framework: its layers would halve its speed."""

import asyncio
import functools
import ipaddress
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from urllib.parse import urlsplit

from ratchet.ledger.keys import PREFIX, Keys
from ratchet.ledger.models import JobBudget, Key
from ratchet.ledger.refusal import ledger_error
from ratchet.proxy.connection import JSON, Caller, answer, for_error
from ratchet.proxy.exchange import Exchange
from ratchet.proxy.failover import Failover
from ratchet.proxy.pipeline import Pipeline
from ratchet.proxy.status import ProxyStatus, status_of
from ratchet.store.database import StoreError
from ratchet.util.errors import ApiError
from ratchet.util.jsonio import dumps
from ratchet.util.logging import log, scrub_path
from ratchet.wire.dialect import Dialect
from ratchet.wire.registry import ROUTES, guess_dialect
from ratchet.wire.request import parse_body

_FORWARDED = ("x-forwarded-for", "x-forwarded-host", "forwarded", "x-real-ip")
# Anthropic's SDK adds its own /v1 to the base URL and OpenAI's does not, so either base URL suits both.
_PATH = re.compile(r"(?:/v1)?(?:/r/(?P<run>[^/]*))?(?:/+v1)*/*(?P<route>.*?)/?", re.DOTALL)
_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:@-]{0,127}")
_GET_ROUTES = frozenset({"healthz", "metrics", "models"})
# What clients and browsers ask for unprompted, and do without.
_PROBES = frozenset({"", "api/hello", "api/event_logging/batch", "favicon.ico"})
_MOST_ROUTES_NAMED = 32

# Takes an OTLP request's media type and body, and gives the body of its answer.
ReceiveSpans = Callable[[str, bytes], Awaitable[bytes]]


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@functools.lru_cache(maxsize=64)
def _names_loopback(host_header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def _presented_key(headers: Mapping[str, str]) -> str | None:
    for name in ("authorization", "x-api-key", "api-key"):
        if name in headers and (secret := headers[name].rpartition(" ")[2]).startswith(PREFIX):
            return secret
    return None


class Access:
    """Decides who may spend: anyone on this machine who is not a web page, and anyone else with a key."""

    def __init__(self, keys: Keys, *, key_required: bool) -> None:
        self.keys = keys
        self._key_required = key_required

    async def admit(self, exchange: Exchange) -> Key | None:
        """The caller's Ratchet key, or None if it needs none. Raises ApiError if it may not call.

        Whatever else a client sends as its key is ignored, since SDKs insist on sending one.
        """
        headers = exchange.headers
        if secret := _presented_key(headers):
            if key := await self.keys.find(secret):
                return key
            raise ApiError(401, "invalid_api_key", "Ratchet has no such key. See `ratchet keys list`.")
        remedy = "Make one with `ratchet keys create NAME`, and give it to the client as its API key."
        if self._key_required:
            raise ApiError(
                401, "key_required", f"This proxy listens beyond loopback and needs a key. {remedy}"
            )
        # A page can post to loopback, or point its own name there, but cannot hide these headers.
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise ApiError(403, "origin_not_allowed", f"A web page needs a key to use this proxy. {remedy}")
        is_forwarded = any(map(headers.get, _FORWARDED)) or exchange.is_relayed
        if is_forwarded or not _names_loopback(headers.get("host", "localhost")):
            message = (
                f"A request that was forwarded, or names a host other than loopback, needs a key. {remedy}"
            )
            raise ApiError(403, "host_not_allowed", message)
        return None


class ProxyApp:
    """Routes each HTTP request: a model call to the pipeline, and health, models and metrics to itself."""

    def __init__(
        self,
        pipeline: Pipeline,
        access: Access,
        models: Callable[[], Sequence[str]],
        job_budget: JobBudget | None = None,
        *,
        failover: Failover | None = None,
        is_public: bool = False,
        status: Callable[[], Awaitable[ProxyStatus]] | None = None,
        receive_spans: ReceiveSpans | None = None,
    ) -> None:
        self._pipeline = pipeline
        self._calls = failover or pipeline
        self._access = access
        self._models = models
        self._job_budget = job_budget
        self._is_public = is_public
        self._status = status or functools.partial(status_of, pipeline)
        self._receive_spans = receive_spans
        # Each as its method and path, in the order that they were first refused.
        self.refused_routes: list[str] = []

    async def __call__(self, exchange: Exchange) -> None:
        path = _PATH.fullmatch(exchange.path[:512])
        run_id, route = path.group("run", "route") if path else (None, "")
        dialect = ROUTES.get(route)
        try:
            if dialect and exchange.method == "POST":
                await self._call(exchange, dialect, route, run_id)
            elif route == "traces" and exchange.method == "POST" and self._receive_spans:
                await self._admit_active(exchange)
                media_type = exchange.headers.get("content-type", "").partition(";")[0].strip().lower()
                reply = await self._receive_spans(media_type, await exchange.body())
                await answer(exchange, 200, [(b"content-type", media_type.encode())], reply)
            elif route in _GET_ROUTES and exchange.method in ("GET", "HEAD"):
                await self._get(exchange, route)
            else:
                await self._refuse_route(exchange, route)
        except Exception as failure:
            await self._refuse(exchange, dialect, _as_api_error(failure))
        except asyncio.CancelledError:
            # A reply that has begun is only cut off, since its reader may have stalled.
            if not exchange.started:
                message = "Ratchet stopped before the call was answered. Send it again."
                await self._refuse(exchange, dialect, ApiError(503, "shutting_down", message, retry=True))
            raise

    async def _refuse(self, exchange: Exchange, dialect: Dialect | None, error: ApiError) -> None:
        self._pipeline.count_refusal(error)
        await _send_error(exchange, dialect, error)

    async def _refuse_route(self, exchange: Exchange, route: str) -> None:
        """Answer a route that is not served. A client's routine probe is neither counted nor logged."""
        asked, dialect = f"{exchange.method} {scrub_path(exchange.path[:120])}", ROUTES.get(route)
        if dialect and exchange.headers.get("upgrade", "").lower() == "websocket":
            # This status makes Codex fall back to HTTP at once.
            message = f"Ratchet has no WebSocket for {asked}. Use POST."
            return await _send_error(exchange, dialect, ApiError(426, "method_not_allowed", message))
        if dialect or route in _GET_ROUTES:
            message = f"Ratchet does not serve {asked}. Use {'POST' if dialect else 'GET'} for this route."
            error = ApiError(405, "method_not_allowed", message)
        else:
            routes = ", ".join(f"/v1/{path}" for path in ROUTES)
            error = ApiError(404, "not_found", f"Ratchet cannot meter {asked}. It serves POST {routes}.")
        if route in _PROBES and (route or exchange.method != "POST"):
            return await _send_error(exchange, dialect, error)
        if asked not in self.refused_routes and len(self.refused_routes) < _MOST_ROUTES_NAMED:
            self.refused_routes.append(asked)
            log.warning("refused a route that Ratchet does not serve", route=asked)
        return await self._refuse(exchange, dialect, error)

    async def _call(self, exchange: Exchange, dialect: Dialect, route: str, run_id: str | None) -> None:
        headers = exchange.headers
        key = await self._access.admit(exchange)
        if run_id is None:
            run_id = headers.get("x-ratchet-run-id") or None
        if run_id is not None and not _RUN_ID.fullmatch(run_id):
            raise ApiError(400, "invalid_run_id", "A run id is 1 to 128 letters, digits and . _ : @ -")
        purpose = key.purpose if key else "agent"
        if purpose == "agent" and not dialect.converses:
            purpose = "embed"
        data = await exchange.body()
        caller = Caller(
            purpose, key, self._job_budget, run_id, headers, body_bytes=len(data), disposable=True
        )
        body = await asyncio.to_thread(parse_body, data) if caller.bulky else parse_body(data)
        # It would otherwise be held for as long as the call lasts.
        del data
        if route == dialect.count_path:
            await self._calls.pass_through(dialect, route, body, caller, exchange)
        else:
            await self._calls.serve(dialect, body, caller, exchange)

    async def _get(self, exchange: Exchange, route: str) -> None:
        if route == "healthz":
            return await self._health(exchange)
        key = await self._admit_active(exchange)
        if route == "models":
            names = [name for name in self._models() if not key or key.allows(name)]
            return await answer(exchange, 200, JSON, dumps(_model_list(names)))
        from ratchet.proxy.metrics import CONTENT_TYPE, render_metrics

        metrics = await render_metrics(
            await self._status(), self._pipeline.ledger, health_only=self._is_public
        )
        return await answer(exchange, 200, [(b"content-type", CONTENT_TYPE)], metrics)

    async def _admit_active(self, exchange: Exchange) -> Key | None:
        """Admits a request that costs nothing, and so never meets the ledger's own check of its key."""
        key = await self._access.admit(exchange)
        return key and await self._access.keys.require_active(key)

    async def _health(self, exchange: Exchange) -> None:
        status = await self._status()
        failing = {"ledger": not status.is_ledger_up, "capture": not status.is_capture_up}
        ok = not any(failing.values())
        state = {"ok": ok, "service": "ratchet-proxy", "failing": [part for part in failing if failing[part]]}
        # A restart does not mend a provider, so these leave `ok` alone.
        providers = {} if self._is_public else status.down_since
        down = [{"provider": name, "since": since} for name, since in providers.items() if since is not None]
        details = {"providers_down": down, "capture_lag_s": round(status.lag_s, 3)}
        await answer(exchange, 200 if ok else 503, JSON, dumps(state | details))


async def _send_error(exchange: Exchange, dialect: Dialect | None, error: ApiError) -> None:
    dialect = dialect or guess_dialect(exchange.headers)
    if not exchange.started:
        await answer(exchange, error.status, for_error(error), dumps(dialect.write_error(error)))
    elif not exchange.ended:
        await exchange.write(dialect.write_stream_error(error), last=True)


def _model_list(names: Sequence[str]) -> dict[str, object]:
    """A model list that OpenAI's and Anthropic's clients read.

    Codex needs `models`, which adds to its own.
    """
    shared = {"object": "model", "type": "model", "created": 0, "owned_by": "ratchet"}
    data = [
        {"id": name, "display_name": name, "created_at": "1970-01-01T00:00:00Z", **shared} for name in names
    ]
    return {"object": "list", "data": data, "has_more": False, "models": []}


def _as_api_error(failure: Exception) -> ApiError:
    if isinstance(failure, ApiError):
        return failure
    if isinstance(failure, StoreError):
        return ledger_error(failure)
    log.error("call failed", exc_info=failure)
    return ApiError(500, "internal_error", "Ratchet itself failed on this call. Its log has the cause.")
