"""Ratchet's own prices: Token Factory's as of October 2026, which genai-prices lacks, and the simulator's."""

from decimal import Decimal

from ratchet.config import models
from ratchet.config.entries import PriceEntry


def _price(input_usd: str, output_usd: str, context_window: int | None = None) -> PriceEntry:
    return PriceEntry(
        input_usd_per_mtok=Decimal(input_usd),
        output_usd_per_mtok=Decimal(output_usd),
        context_window=context_window,
    )


# Ids match exactly: the same id ending in -fast costs more.
PRICES = {
    models.NANO: _price("0.06", "0.24", 262_144),
    models.SUPER: _price("0.30", "0.90", 262_144),
    models.ULTRA: _price("1", "3", 1_048_576),
    models.LIGHTNING: _price("0.06", "0.24", 1_048_576),
    models.EMBED: _price("0.01", "0", 40_960),
}

# What the simulator charges for a model whose real price is unknown.
SIMULATOR_PRICE = _price("1", "3")
