import pytest

from ratchet.ledger.caps import Caps
from ratchet.ledger.ledger import Ledger


@pytest.fixture
async def open_ledger(tmp_path):
    """Opens ledgers on one folder, with a daily cap of 100 nano-dollars unless told otherwise."""
    opened = []

    async def open_one(caps=None, **options):
        options = {"durable": False, "busy_timeout_s": 1} | options
        opened.append(await Ledger.open(tmp_path, caps or Caps(100), **options))
        return opened[-1]

    yield open_one
    for ledger in opened:
        await ledger.close()
