"""The worker: plays the batches that arrive on stdin, and reports on stdout, one JSON value a line.

The end of stdin asks it to stop: calls in flight finish, so that they settle at their usage.
"""

import asyncio
import contextlib
import sys
from pathlib import Path

import msgspec
import uvloop

from ratchet.config.load import Config, load_config
from ratchet.config.logs import configure_logs
from ratchet.replay.batch import Batch, Played, Spent
from ratchet.replay.player import open_player
from ratchet.replay.runner.local import Boot
from ratchet.wire.jsonio import dumps, loads


def _write(message: Played | Spent) -> None:
    # With nobody left to read it, the allowance is charged in full.
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.buffer.write(dumps(message) + b"\n")
        sys.stdout.buffer.flush()


async def _work(config: Config, scratch: Path) -> None:
    async with open_player(config, scratch) as player, asyncio.TaskGroup() as batches:
        while (line := await asyncio.to_thread(sys.stdin.buffer.readline)).endswith(b"\n"):
            batches.create_task(player.play(msgspec.convert(loads(line), Batch), _write))
        player.stop()


def main() -> None:
    if not (line := sys.stdin.buffer.readline()):
        return
    boot = msgspec.convert(loads(line), Boot)
    config = load_config(Path(boot.root), boot.variables)
    # The sidecar's refusals are about its scratch ledger, and the check reports them in its own words.
    debugging = config.settings.ratchet_log_level == "DEBUG"
    configure_logs("DEBUG" if debugging else "ERROR", config.secret_values)
    uvloop.run(_work(config, Path(boot.scratch)))


if __name__ == "__main__":
    main()
