"""`ratchet doctor`: each check says what it found and, unless all is well, what to do."""

import asyncio
import shutil
import socket
from collections.abc import AsyncIterator, Awaitable, Callable

import httpx

from ratchet.config.errors import UserError
from ratchet.config.money import dollars
from ratchet.config.purposes import JUDGE_PURPOSES
from ratchet.config.text import count_of
from ratchet.control.health import Check, Status
from ratchet.daemon.services import Services
from ratchet.ledger import report
from ratchet.providers.prices import price_warnings
from ratchet.providers.router import ProviderInfo, Router
from ratchet.replay.runner.choose import check_runner
from ratchet.replay.sandbox.choose import hidden_paths, sandbox_for
from ratchet.replay.sandbox.walls import breached_walls
from ratchet.replay.support import require_supported
from ratchet.skills.source import SkillSource
from ratchet.store.database import StoreError
from ratchet.traces.golden_library import Library

Result = tuple[Status, str]

_LOW_DISK_BYTES = 500 * 2**20
_FULL_DISK_BYTES = 10 * 2**20
_REACH_S = 4


async def run_checks(services: Services) -> AsyncIterator[Check]:
    for name, check in _CHECKS.items():
        try:
            yield Check(name, *await check(services))
        except (UserError, StoreError, OSError) as error:
            yield Check(name, "fail", str(error))
    chosen = (services.settings.ratchet_sandbox, services.settings.ratchet_job_runner)
    for name in ("openshell", "nebius"):
        if name in chosen:
            yield Check(
                name, "warn", "Tested against a local fake only: unverified against the live service."
            )


async def _settings(services: Services) -> Result:
    if misspelt := services.config.misspelt_variables():
        return "warn", " ".join(misspelt)
    file = services.settings.ratchet_config
    return "ok", f"Read {file}." if file else "There is no ratchet.toml. `ratchet init` writes one."


async def _upstream(services: Services) -> Result:
    router = await services.router()
    if router.simulated:
        return "ok", "The offline simulator. For real models, name a provider in ratchet.toml."
    providers = router.describe()
    problems = [problem for problem in await asyncio.gather(*map(_unreachable, providers)) if problem]
    if problems:
        return "fail", " ".join(problems)
    return "ok", "Reached " + ", ".join(f"{provider.name} at {provider.url}" for provider in providers) + "."


async def _unreachable(provider: ProviderInfo) -> str | None:
    """Any answer will do, so no key is sent and nothing is spent."""
    url = httpx.URL(provider.url)
    direct = url.host in ("localhost", "127.0.0.1", "::1")
    try:
        async with httpx.AsyncClient(timeout=_REACH_S, trust_env=not direct) as client:
            await client.get(url.copy_with(raw_path=b"/"))
    except httpx.HTTPError as error:
        return f"Cannot reach {provider.name} at {provider.url} ({error or 'timed out'}). Check its base_url."
    return None


async def _prices(services: Services) -> Result:
    if warnings := price_warnings(services.config):
        return "warn", " ".join(warnings)
    return (
        "ok",
        f"{count_of(len(services.config.file.prices), 'price')} of your own, before the built-in ones.",
    )


async def _judges(services: Services) -> Result:
    if services.settings.ratchet_judges == "off":
        return "ok", "Off: `check` uses its code checks alone."
    router = Router(services.config)
    if missing := [purpose for purpose in JUDGE_PURPOSES if not router.model_for(purpose)]:
        return (
            "warn",
            f"No model for {', '.join(missing)}. Add [models.{missing[0]}], or set RATCHET_JUDGES=off.",
        )
    return "ok", "Every judge has a model."


async def _data_folder(services: Services) -> Result:
    ledger = await services.ledger()
    await ledger.probe()
    if ledger.failure:
        return "fail", f"The ledger cannot be written ({ledger.failure}). Free disk space or unlock the file."
    return "ok", str(services.settings.ratchet_data_dir)


async def _disk(services: Services) -> Result:
    free = shutil.disk_usage(services.settings.ratchet_data_dir).free
    if free >= _LOW_DISK_BYTES:
        return "ok", f"{free / 2**30:,.1f} GiB free."
    remedy = "A full disk refuses every call. Free some, or run `ratchet purge --older-than 30d`."
    return "fail" if free < _FULL_DISK_BYTES else "warn", f"Only {free // 2**20} MiB free. {remedy}"


async def _key_file(services: Services) -> Result:
    if services.settings.ratchet_capture == "off":
        return "ok", "Not needed while RATCHET_CAPTURE=off."
    await services.traces()
    path = services.config.pii_key_file
    if path.stat().st_mode & 0o077:
        return "warn", f"Other users can read {path}. Run: chmod 600 {path}"
    return "ok", str(path)


async def _spend(services: Services) -> Result:
    ledger = await services.ledger()
    today = await report.today(ledger, simulated=services.config.simulated)
    kind = "simulated " if services.config.simulated else ""
    lines = [
        f"{dollars(use.total.settled)} {kind}of {dollars(use.cap)} under {use.label}." for use in today.caps
    ]
    near = [line for use, line in zip(today.caps, lines, strict=True) if 5 * use.total.settled >= 4 * use.cap]
    if near:
        return "warn", " ".join(
            near
        ) + " See `ratchet spend --by run`; `ratchet cap raise` lifts a cap for today."
    if overruns := await report.overruns_since(ledger, ledger.clock() - 86400):
        return "warn", f"{count_of(len(overruns), 'overrun')} in the last day. {overruns[0]}"
    return "ok", lines[0]


async def _proxy_port(services: Services) -> Result:
    host, port = services.settings.ratchet_proxy_host, services.settings.ratchet_proxy_port
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return "ok", f"Port {port} is free. `ratchet serve` listens there."
    try:
        async with httpx.AsyncClient(timeout=2, trust_env=False) as client:
            ours = (
                "ratchet-proxy" in (await client.get(httpx.URL(f"http://x:{port}/healthz", host=host))).text
            )
    except httpx.HTTPError:
        ours = False
    if ours:
        return "ok", f"Ratchet is serving on port {port}."
    return "warn", f"Another program listens on port {port}. Stop it, or change RATCHET_PROXY_PORT."


async def _runner(services: Services) -> Result:
    return "ok", await check_runner(services.config)


async def _sandbox(services: Services) -> Result:
    config, settings = services.config, services.settings
    name = settings.ratchet_sandbox
    require_supported(settings)
    if name == "process":
        return (
            "ok",
            "process: no isolation, and none is needed, since the minimal harness runs no tool or script.",
        )
    if (settings.ratchet_job_runner, settings.ratchet_local_runner_mode) != ("local", "process"):
        return "warn", f"{name} runs where the workers do, so its walls were not tested. Run doctor there."
    sandbox = sandbox_for(
        config, config.file.harness.image if settings.ratchet_harness != "minimal" else None
    )
    if faults := await breached_walls(sandbox, hidden_paths(config)):
        return (
            "fail",
            f"{name}: {' '.join(faults)} Do not replay a skill that you do not trust until this is mended.",
        )
    return "ok", f"{name}: its walls held when tested from inside."


async def _drift(services: Services) -> Result:
    settings = services.settings
    if settings.ratchet_tavily_mode == "live" and not settings.tavily_api_key:
        return (
            "warn",
            "RATCHET_TAVILY_MODE=live has no key, so no changed fact is confirmed. Set TAVILY_API_KEY.",
        )
    return "ok", f"Tavily mode: {settings.ratchet_tavily_mode}." if settings.ratchet_feature_drift else "Off."


async def _skills(services: Services) -> Result:
    source = SkillSource.of(services.config)
    names = source.working().names
    if not names:
        return "warn", f"No skill files in {source.root}. List them under [skills] paths in ratchet.toml."
    try:
        source.at("HEAD")
    except UserError as error:
        return "warn", str(error)
    goldens = await Library(services.config, await services.traces()).goldens()
    if bare := sorted(names.difference(*(golden.slots.used_skills for golden in goldens))):
        listed = ", ".join(bare[:10]) + (f" and {len(bare) - 10} more" if len(bare) > 10 else "")
        return "warn", f"No golden covers {listed}. Record a task that uses each, and bless it."
    return "ok", f"{count_of(len(names), 'skill')} in git, covered by {count_of(len(goldens), 'golden')}."


_CHECKS: dict[str, Callable[[Services], Awaitable[Result]]] = {
    "settings": _settings,
    "upstream": _upstream,
    "prices": _prices,
    "judges": _judges,
    "data folder": _data_folder,
    "disk": _disk,
    "key file": _key_file,
    "spend": _spend,
    "proxy port": _proxy_port,
    "runner": _runner,
    "sandbox": _sandbox,
    "drift": _drift,
    "skills": _skills,
}
