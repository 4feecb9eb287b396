"""Records each scenario's tasks, and blesses them onto the shelf."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ratchet.bench import budget
from ratchet.bench.shelf import Shelf
from ratchet.bench.suite import Subject
from ratchet.bench.target import Target
from ratchet.compare.runs import compare_runs
from ratchet.compare.tool_classes import ToolClasses
from ratchet.config.errors import UserError
from ratchet.gate import bless
from ratchet.gate.workbench import Workbench
from ratchet.replay.pricing import price_replay
from ratchet.replay.stage import spans_from
from ratchet.sim.agent import run_task
from ratchet.sim.scenario import Task
from ratchet.sim.server import Simulator
from ratchet.wire.conversation import Conversation
from ratchet.wire.dialect import Reply, read_request
from ratchet.wire.dialects import DIALECTS
from ratchet.wire.errors import ApiError
from ratchet.wire.jsonio import Json, loads

MOST_RECORDINGS = 5
_LIKELY_RECORDINGS = 3


class Job(NamedTuple):
    subject: Subject
    task: Task

    @property
    def name(self) -> str:
        return f"{self.subject.scenario.name}/{self.task.name}"


class Built(NamedTuple):
    job: Job
    recordings: int
    # False when no two recordings agreed, and the first was kept.
    agreed: bool
    cost: int


def jobs_left(shelf: Shelf, subjects: Sequence[Subject]) -> list[Job]:
    return [Job(s, task) for s in subjects for task in s.scenario.tasks if not shelf.golden(s, task)]


async def estimate_build(bench: Workbench, target: Target, jobs: Sequence[Job]) -> budget.Estimate:
    """Each task is rehearsed on the simulator, for nothing, and priced at the model's rates."""
    dialect, simulator = DIALECTS[target.dialect], Simulator()

    async def rehearse(body: Json) -> Reply:
        return dialect.read_reply(loads(b"".join(simulator.respond(dialect.path, body).chunks)))

    cost = 0
    for job in jobs:
        run = await _play(job, target, rehearse)
        cost += _LIKELY_RECORDINGS * price_replay(bench.client, run, spans_from(run.messages, 0)).of(None)
        cost += 0 if target.simulated else budget.judging_cost(bench, run.messages, {"extract": 1})
    return await budget.estimate(bench, len(jobs), _LIKELY_RECORDINGS * len(jobs), cost)


async def build_golden(bench: Workbench, shelf: Shelf, job: Job) -> Built:
    """A person blesses a run that went well. Here, a run that a second recording agrees with stands in."""
    target, cost = shelf.target, 0

    async def ask(body: Json) -> Reply:
        nonlocal cost
        try:
            completion = await bench.client.complete(target.dialect, body, "agent")
        except ApiError as error:
            kept = "The goldens made so far are kept, and `ratchet bench build` goes on from there."
            raise UserError(f"Cannot record {job.name}. {error.message}\n{kept}") from None
        cost += completion.cost
        return completion.reply

    runs: list[Conversation] = []
    typical = None
    while not typical and len(runs) < MOST_RECORDINGS:
        latest = await _play(job, target, ask)
        typical = next((run for run in runs if _agree(run, latest)), None)
        runs.append(latest)
    finder, golden_id = bless.SkillFinder([job.subject.skills]), shelf.golden_id(*job)
    golden = bless.make_golden(
        bench.config, finder, golden_id, typical or runs[0], simulated=target.simulated
    )
    if not target.simulated and bench.router.model_for("extract") and (judges := bench.judges()):
        (golden,) = await bless.with_extracted([golden], finder, judges)
        cost += judges.costs.total
    shelf.keep_golden(job.subject, golden)
    return Built(job, len(runs), typical is not None, cost)


def _agree(one: Conversation, other: Conversation) -> bool:
    classes = ToolClasses({}, one.setup.tools)
    a, b = one.messages, other.messages
    return not (compare_runs(a, b, classes) or compare_runs(b, a, classes))


async def _play(job: Job, target: Target, ask: Callable[[Json], Awaitable[Reply]]) -> Conversation:
    """The scenario's agent speaks chat. The run is sent, and kept, in the dialect of the target."""
    chat, dialect = DIALECTS["chat"], DIALECTS[target.dialect]
    so_far: list[Conversation] = []

    async def complete(body: Json) -> Json:
        if dialect is not chat:
            asked = read_request(chat, body)
            body = dialect.write_request(replace(asked, setup=replace(asked.setup, dialect=dialect.name)))
        sent, reply = read_request(dialect, body), await ask(body)
        if reply.message:
            so_far.append(replace(sent, messages=(*sent.messages, reply.message)))
        return chat.write_reply(reply, target.asked)

    scenario = job.subject.scenario
    await run_task(scenario, job.task, scenario.skills_dir, complete, target.asked)
    return so_far[-1]
