"""Wires the arena to a project's providers, ledger and vault."""

from dataclasses import replace

from ratchet.arena.models import Models
from ratchet.config.errors import UserError
from ratchet.daemon.services import Services
from ratchet.ledger.entries import Envelope
from ratchet.proxy.pipeline import Pipeline
from ratchet.traces.ids import Ids, name_of


async def open_models(services: Services, max_usd: int | None = None) -> Models:
    """Raises UserError for a missing key, and in public mode."""
    if services.settings.ratchet_public_mode:
        raise UserError("The arena is off in public mode. Unset RATCHET_PUBLIC_MODE to use it.")

    async def open_part() -> Models:
        router, ledger, traces = await services.router(), await services.ledger(), await services.traces()
        return Models(
            Pipeline(router, ledger, secrets=services.config.secret_values), router, traces.vault.mask
        )

    models = await services.once("arena models", open_part)
    if max_usd is None:
        return models
    return replace(
        models, envelope=Envelope(name_of("cmd", Ids().next()), max_usd, "this command's --max-usd")
    )
