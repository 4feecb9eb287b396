"""Structured logs on stderr: readable on a terminal, JSON lines elsewhere."""

import logging
import sys
from collections.abc import Collection

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from ratchet.config.secrets import scrub_urls, scrub_values


def configure_logs(level: str, secrets: Collection[str]) -> None:
    """Sends Ratchet's logs and its libraries' through one scrubber."""

    def scrub(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
        return {
            key: value
            if isinstance(value, int | float | None)
            else scrub_urls(scrub_values(str(value), secrets))
            for key, value in event.items()
        }

    renderer: Processor = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.processors.format_exc_info,
                scrub,
                renderer,
            ]
        )
    )
    # Libraries log request content at their debug levels, so only their warnings pass.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("ratchet").setLevel(level)
    structlog.configure(
        processors=[structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger("ratchet"),
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level]),
    )
