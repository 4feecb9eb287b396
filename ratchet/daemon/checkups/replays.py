"""What a check needs: a runner, a sandbox, and skills that goldens cover."""

from ratchet.config.errors import UserError
from ratchet.config.text import count_of
from ratchet.control.health import Result
from ratchet.daemon.services import Services
from ratchet.replay.runner.choose import check_runner as try_runner
from ratchet.replay.sandbox.choose import hidden_paths, sandbox_for
from ratchet.replay.sandbox.walls import breached_walls
from ratchet.replay.support import require_supported
from ratchet.skills.source import SkillSource
from ratchet.traces.golden_library import Library


async def check_runner(services: Services) -> Result:
    return "ok", await try_runner(services.config)


async def check_sandbox(services: Services) -> Result:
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


async def check_skills(services: Services) -> Result:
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
