"""The models that each provider offers, with the prices that the ledger would charge for them."""

import asyncio
import time
from typing import NamedTuple

from ratchet.config.errors import UserError
from ratchet.config.load import Config
from ratchet.config.models import aliases
from ratchet.providers.doors.door import anthropic_headers, url_below
from ratchet.providers.doors.keyed import key_header
from ratchet.providers.prices import find_tariff
from ratchet.providers.provider import Provider, providers_of
from ratchet.providers.reading import Reader, item_id
from ratchet.providers.router import Router
from ratchet.providers.tariff import ATTO_PER_NANO, STANDARD
from ratchet.wire.errors import ApiError


class Listed(NamedTuple):
    provider: str
    model: str
    # Nano-dollars for a million tokens. None where Ratchet has no price, and so would refuse the call.
    input_price: int | None = None
    output_price: int | None = None
    price_source: str | None = None


class Listing(NamedTuple):
    models: list[Listed]
    # Why a provider's own list could not be read. The models that ratchet.toml names for it are still there.
    problems: list[str]


async def list_models(config: Config) -> Listing:
    named, known = Router(config).listed_models(), aliases(config.settings)
    providers = [each for each in providers_of(config) if each.entry.kind != "voyage"]
    problems: list[str] = []

    async def of(provider: Provider) -> list[Listed]:
        names = [name for name in named if provider.serves(name) or provider.serves(known.get(name, name))]
        try:
            names += [] if config.simulated else await _offered(provider)
        except UserError as error:
            problems.append(str(error))
        return [_priced(config, provider, name, known.get(name, name)) for name in sorted(set(names))]

    lists = await asyncio.gather(*map(of, providers))
    return Listing([each for listed in lists for each in listed], problems)


async def _offered(provider: Provider) -> list[str]:
    entry = provider.entry
    # The clouds list deployments through APIs of their own.
    if provider.is_azure or entry.endpoint not in ("direct", "proxy"):
        return []
    if entry.kind == "anthropic":
        url = url_below(provider.url, "models", root="/v1")
        headers = anthropic_headers({}) | key_header(provider, "x-api-key")
    else:
        url, headers = url_below(provider.url, "models"), key_header(provider, "bearer")
    async with Reader(url, headers) as reader:
        items = reader.items_at(url, f"the models of {provider.name}", "after_id")
        return [name async for item in items if (name := item_id(item))]


def _priced(config: Config, provider: Provider, name: str, model: str) -> Listed:
    host = "simulator" if config.simulated else provider.name
    try:
        tariff = find_tariff(config, provider, model, time.time(), generates=True)
    except ApiError:
        return Listed(host, name)
    rates = tariff.tiers[STANDARD][0].rates
    input_price, output_price = (rate * 10**6 // ATTO_PER_NANO for rate in (rates.input, rates.output))
    return Listed(host, name, input_price, output_price, tariff.source)
