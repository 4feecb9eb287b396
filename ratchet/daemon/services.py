"""Opens each part when it is first needed, and closes them in the reverse order."""

from __future__ import annotations

from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from ratchet.config.load import Config
from ratchet.ledger.caps import Caps
from ratchet.ledger.ledger import Ledger

if TYPE_CHECKING:
    from ratchet.providers.router import Router
    from ratchet.proxy.pipeline import Pipeline
    from ratchet.replay.runner.base import Runner
    from ratchet.traces.store import Traces


class Services(AsyncExitStack):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.settings = config.settings
        self._ledger: Ledger | None = None
        self._traces: Traces | None = None
        self._router: Router | None = None
        self._runner: Runner | None = None

    async def ledger(self) -> Ledger:
        if not self._ledger:
            settings = self.settings
            self._ledger = await Ledger.open(
                settings.ratchet_data_dir, Caps.of(settings), wait_s=settings.ratchet_reservation_wait_s
            )
            self.push_async_callback(self._ledger.close)
        return self._ledger

    async def traces(self) -> Traces:
        from ratchet.traces.store import Traces

        if not self._traces:
            config = self.config
            self._traces = await Traces.open(
                self.settings.ratchet_data_dir, config.pii_key_file, config.secret_values
            )
            self.push_async_callback(self._traces.close)
        return self._traces

    async def router(self) -> Router:
        """Fails at once on a missing key or credential."""
        from ratchet.providers.router import Router

        if not self._router:
            router = Router(self.config)
            self.push_async_callback(router.close)
            await router.start()
            self._router = router
        return self._router

    async def runner(self) -> Runner:
        """Fails at once when the runner, or this machine's sandbox, cannot be used."""
        from ratchet.replay.runner.choose import runner_for
        from ratchet.replay.runner.signals import cancelled_by_sigterm

        if not self._runner:
            runner = runner_for(self.config)
            self.enter_context(cancelled_by_sigterm())
            self.push_async_callback(runner.aclose)
            # The process sandbox cannot be unavailable, so the usual check does not wait for its worker.
            await runner.open(prove=self.settings.ratchet_sandbox != "process")
            self._runner = runner
        return self._runner

    async def pipeline(self, *, command: str | None = None) -> Pipeline:
        """`command` labels the runs that it records as one group."""
        from ratchet.proxy.pipeline import Pipeline
        from ratchet.traces import debug_log
        from ratchet.traces.cache import Cache
        from ratchet.traces.recorder import Recorder

        settings = self.settings
        router, ledger = await self.router(), await self.ledger()
        captures = settings.ratchet_capture == "on" and not settings.ratchet_public_mode
        traces = await self.traces() if captures else None
        debug_file = settings.ratchet_data_dir / debug_log.FILE_NAME if settings.ratchet_debug else None
        recorder = Recorder(traces, command=command, debug_log=debug_file)
        self.push_async_callback(recorder.close)
        cache = Cache(traces, "reply", settings.ratchet_cache_ttl_days) if traces else None
        return Pipeline(router, ledger, recorder, cache, secrets=self.config.secret_values)
