"""Running totals by account, so that admission never has to add up charges."""

from collections.abc import Iterable
from datetime import date
from itertools import starmap

from msgspec import Struct
from msgspec.structs import astuple

from ratchet.store.rows import insert_rows, select_rows
from ratchet.store.sql import IN_LIST, Sql
from ratchet.util.jsonio import dumps_text

_REPLACE = """ON CONFLICT (account) DO UPDATE
    SET settled = excluded.settled, reserved = excluded.reserved, estimated = excluded.estimated"""


class Total(Struct, gc=False):
    # Includes `estimated`.
    settled: int = 0
    reserved: int = 0
    estimated: int = 0


class Totals(dict[str, Total]):
    """The accounts that one transaction works on. A missing row is an account with nothing spent."""

    def __init__(self, db: Sql) -> None:
        super().__init__()
        self._db = db
        self._stored: dict[str, tuple[int, ...]] = {}

    def load(self, accounts: Iterable[str]) -> None:
        if missing := set(accounts).difference(self):
            source = f"totals WHERE account {IN_LIST}"
            rows = select_rows(self._db, "account, settled, reserved, estimated", source, dumps_text(missing))
            found = dict.fromkeys(missing, (0, 0, 0))
            for name, settled, reserved, estimated in rows:
                found[name] = settled, reserved, estimated
            self._stored |= found
            self.update(zip(found, starmap(Total, found.values()), strict=True))

    def __missing__(self, account: str) -> Total:
        self.load([account])
        return self[account]

    def save(self) -> None:
        now = zip(self, map(astuple, self.values()), strict=True)
        changed = [(name, *values) for name, values in now if values != self._stored[name]]
        insert_rows(self._db, "INSERT INTO totals", changed, _REPLACE)


def raises_on(db: Sql, day: date) -> dict[str, int]:
    """Returns by how much each scope's cap is lifted on that day."""
    query = "SELECT scope, sum(amount) FROM adjustments WHERE day = ? AND kind = 'raise' GROUP BY scope"
    return dict(db.execute(query, (str(day),)).fetchall())
