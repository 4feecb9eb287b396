"""`ratchet record`: runs a command behind a proxy of its own, on the shared ledger."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ratchet.config.errors import UserError
from ratchet.config.load import Config
from ratchet.daemon.http_server import listen, serving
from ratchet.daemon.serve import proxy_app
from ratchet.daemon.services import Services
from ratchet.daemon.upkeep import apply_retention
from ratchet.ledger.entries import Envelope
from ratchet.providers.known import KEY_VARIABLES
from ratchet.proxy.tally import Tally
from ratchet.traces.ids import Ids, name_of

# SDKs refuse to start with no key at all.
PLACEHOLDER_KEY = "ratchet-holds-the-real-key"


class Recording(NamedTuple):
    exit_status: int
    command_id: str
    tally: Tally


def child_environment(config: Config, environ: Mapping[str, str], origin: str) -> dict[str, str]:
    secret_names, secret_values = KEY_VARIABLES | config.secret_names, config.secret_values
    child = {
        name: PLACEHOLDER_KEY if value in secret_values or name.upper() in secret_names else value
        for name, value in environ.items()
    }
    # Set even where unset, so that an agent which loads .env itself does not pick the real keys up there.
    in_dotenv = {name for name in secret_names if config.variable(name)}
    child |= dict.fromkeys({"OPENAI_API_KEY", "ANTHROPIC_API_KEY", *in_dotenv}, PLACEHOLDER_KEY)
    child |= dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE", "RATCHET_PROXY_URL"), f"{origin}/v1")
    child["ANTHROPIC_BASE_URL"] = origin
    # That SDK uploads its traces straight to OpenAI, which would reject the placeholder.
    child.setdefault("OPENAI_AGENTS_DISABLE_TRACING", "1")
    bypass = ",".join(filter(None, [environ.get("no_proxy") or environ.get("NO_PROXY"), "127.0.0.1"]))
    return child | {"no_proxy": bypass, "NO_PROXY": bypass}


async def record(
    services: Services, command: Sequence[str], environ: Mapping[str, str], max_usd: int | None
) -> Recording:
    command_id = name_of("cmd", Ids().next())
    pipeline = await services.pipeline(command=command_id)
    envelope = None if max_usd is None else Envelope(command_id, max_usd, "this command's --max-usd")
    app = await proxy_app(services, pipeline, envelope=envelope)
    with listen("127.0.0.1", 0, "this machine's limits") as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with serving(app, listener):
            status = await _run(command, child_environment(services.config, environ, origin))
            pipeline.ledger.stop_waiting()
    if pipeline.recorder:
        await pipeline.recorder.flush()
    await apply_retention(services)
    return Recording(status, command_id, pipeline.tally)


async def _run(command: Sequence[str], environ: Mapping[str, str]) -> int:
    try:
        child = subprocess.Popen(command, env=environ)
    except OSError as error:
        raise UserError(f"Cannot run {command[0]}: {error.strerror}. Check the command after `--`.") from None
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, child.send_signal, number)
    loop.add_signal_handler(signal.SIGINT, _interrupt, child)
    status = await asyncio.to_thread(child.wait)
    return status if status >= 0 else 128 - status


def _interrupt(child: subprocess.Popen[bytes]) -> None:
    """A terminal sends Ctrl-C to the child itself, and a second one would cut its clean-up short."""
    try:
        from_terminal = os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        from_terminal = False
    if not from_terminal:
        child.send_signal(signal.SIGINT)
