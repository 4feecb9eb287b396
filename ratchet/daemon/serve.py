"""`ratchet serve`: the proxy, until a signal asks it to drain and stop."""

import asyncio
import contextlib
import gc
import resource
import signal
from collections.abc import AsyncIterator, Callable

import structlog

from ratchet.config.errors import UserError
from ratchet.daemon.http_server import listen, serving
from ratchet.daemon.services import Services
from ratchet.daemon.upkeep import apply_retention
from ratchet.ledger.entries import Envelope
from ratchet.ledger.keys import Keys
from ratchet.proxy.access import Access, is_loopback
from ratchet.proxy.app import ProxyApp
from ratchet.proxy.pipeline import Pipeline

_UPKEEP_EVERY_S = 3600

log = structlog.get_logger()


async def proxy_app(
    services: Services, pipeline: Pipeline, *, key_required: bool = False, envelope: Envelope | None = None
) -> ProxyApp:
    if pipeline.ledger.db.read_only:
        raise UserError(f"Cannot write {pipeline.ledger.db.path}: the disk is full. Free some space.")
    access = Access(Keys(pipeline.ledger.db), key_required=key_required)
    return ProxyApp(pipeline, access, (await services.router()).listed_models, envelope)


async def serve(services: Services, on_ready: Callable[[bool], None]) -> None:
    """`on_ready` is told whether the mock tools are being served too."""
    settings = services.settings
    if settings.ratchet_public_mode:
        raise UserError("This version of Ratchet has no public mode. Unset RATCHET_PUBLIC_MODE.")
    host = settings.ratchet_proxy_host
    pipeline = await services.pipeline()
    exposed = not is_loopback(host)
    if exposed and not any(record.state != "revoked" for record in await Keys(pipeline.ledger.db).records()):
        raise UserError(
            f"RATCHET_PROXY_HOST={host} is open to other machines, so every call needs a proxy key, "
            "and there is none. Make one with `ratchet keys create NAME`."
        )
    app = await proxy_app(services, pipeline, key_required=exposed)
    stop = asyncio.Event()
    with listen(host, settings.ratchet_proxy_port, "RATCHET_PROXY_PORT") as listener:
        async with _mock_tools(services) as has_mock_tools, serving(app, listener) as server:
            _tune_process()

            def on_signal() -> None:
                if stop.is_set():
                    server.abandon_calls()
                stop.set()

            loop = asyncio.get_running_loop()
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, on_signal)
            # A terminal that closes may send it twice, and `nohup` asks for it to be ignored.
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
                loop.add_signal_handler(signal.SIGHUP, stop.set)
            on_ready(has_mock_tools)
            upkeep = asyncio.create_task(_keep_up(services))
            await stop.wait()
            upkeep.cancel()
            log.info("stopping; signal again to abandon calls in flight", calls=pipeline.tally.in_flight)
            pipeline.ledger.stop_waiting()
        await asyncio.wait([upkeep])


@contextlib.asynccontextmanager
async def _mock_tools(services: Services) -> AsyncIterator[bool]:
    """They are only for trying an agent out, so nothing wrong with them may keep the proxy down."""
    from ratchet.daemon.mock_tools import mock_tools_app

    try:
        app = mock_tools_app(services.config)
        listener = listen("127.0.0.1", services.settings.ratchet_mock_tools_port, "RATCHET_MOCK_TOOLS_PORT")
    except UserError as error:
        log.warning("mock tools are not served", cause=error)
        yield False
        return
    with listener:
        async with serving(app, listener, grace_s=1):
            yield True


async def _keep_up(services: Services) -> None:
    while True:
        try:
            await apply_retention(services)
            await (await services.ledger()).sweep()
        except Exception:
            log.exception("upkeep failed; it will be tried again")
        await asyncio.sleep(_UPKEEP_EVERY_S)


def _tune_process() -> None:
    # Each stream holds two sockets, and macOS starts with 256.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    for limit in (wanted, min(wanted, 10240)):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))
            break
    # A full collection walks every imported object, and stalls every stream while it does.
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000, 20, 20)
