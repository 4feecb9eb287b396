"""Runs `ratchet`, and dies by SIGKILL at the Nth call of a function: dying.py MODULE:NAME N ARGUMENT..."""

import itertools
import os
import pkgutil
import signal
import sys

from ratchet.cli.main import main

(module, name), nth = sys.argv.pop(1).split(":"), int(sys.argv.pop(1))
holder, _, name = name.rpartition(".")
owner = pkgutil.resolve_name(f"{module}:{holder}")
work, calls = getattr(owner, name), itertools.count(1)


def fatal(*arguments, **options):
    if next(calls) == nth:
        os.kill(os.getpid(), signal.SIGKILL)
    return work(*arguments, **options)


setattr(owner, name, fatal)
main()
