"""Wires the battle page to the arena's models and to its own file."""

from ratchet.arena.battle.battles import Battles
from ratchet.daemon.services import Services


async def open_battles(services: Services) -> Battles:
    async def open_part() -> Battles:
        return Battles()

    return await services.once("battles", open_part)


async def purge_battles(services: Services, before: float) -> int:
    return 0
