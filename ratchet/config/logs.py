"""Logs on stderr: plain lines from a command, and structured ones from a server."""

import logging
import sys
from collections.abc import Collection

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from ratchet.config.secrets import scrub_urls, scrub_values


def _plain_line(_logger: WrappedLogger, _method: str, event: EventDict) -> str:
    del event["timestamp"]
    trace = event.pop("exception", None)
    line = f"ratchet: {event.pop('level')}: {event.pop('event')}"
    details = ", ".join(f"{key}: {value}" for key, value in event.items())
    line += f" ({details})" if details else ""
    # A detail may quote a provider, whose text must not drive the terminal or pass for a line of its own.
    line = "".join(char if char.isprintable() else " " for char in line)
    return f"{line}\n{trace}" if trace else line


def _is_no_cap_alert(record: logging.LogRecord) -> bool:
    return not (isinstance(record.msg, dict) and record.msg.get("alert") == "cap")


def configure_logs(level: str, secrets: Collection[str], *, server: bool = False) -> None:
    """Sends Ratchet's logs and its libraries' through one scrubber.

    A server's are JSON lines, except on a terminal. A command reports a cap in its own words instead.
    """

    def scrub(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
        return {
            key: value
            if isinstance(value, int | float | None)
            else scrub_urls(scrub_values(str(value), secrets))
            for key, value in event.items()
        }

    handler = logging.StreamHandler(sys.stderr)
    renderer: Processor = _plain_line
    if not server:
        handler.addFilter(_is_no_cap_alert)
    elif sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    else:
        renderer = structlog.processors.JSONRenderer()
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
