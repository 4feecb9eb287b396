"""A golden made ready to be replayed against one edit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from msgspec.structs import replace

from ratchet.compare.criteria import Criterion
from ratchet.compare.tool_classes import ToolClasses
from ratchet.config.load import Config
from ratchet.gate.sampling.model import Arm
from ratchet.proxy.client import PipelineClient
from ratchet.replay.batch import Script
from ratchet.replay.dispatch import Order
from ratchet.replay.pricing import price_replay
from ratchet.replay.stage import names_in, spans_from
from ratchet.skills.edit import Edit, diff
from ratchet.skills.skillset import SkillSet
from ratchet.traces.golden import Golden
from ratchet.traces.run_import import UNKNOWN_MODEL
from ratchet.traces.slots.fill import fill, first_difference
from ratchet.wire.conversation import Conversation

Reason = Literal["used", "near", "canary", "model"]


@dataclass(frozen=True)
class Proposal:
    """What is being judged: other skills, another model, or both."""

    base: SkillSet
    candidate: SkillSet
    model: str | None = None

    @cached_property
    def edit(self) -> Edit:
        return diff(self.base, self.candidate)

    @cached_property
    def diff_text(self) -> str:
        return "".join(change.diff for change in self.edit.changes)

    @cached_property
    def edited(self) -> dict[str, str]:
        """Each skill with a change that a model could see, from any name that it has had to its new one."""
        visible = [change for change in self.edit.changes if not change.invisible]
        return {name: change.skill for change in visible for name in (change.old_skill, change.skill) if name}


class Case:
    def __init__(self, golden: Golden, proposal: Proposal, config: Config) -> None:
        self.golden = golden
        self.id = golden.id
        self.reason: Reason = "canary"
        self.orders: dict[Arm, Order] = {}
        self._proposal = proposal
        self._config = config
        old, new = (fill(golden.conversation, golden.slots, s) for s in (proposal.base, proposal.candidate))
        self.filled: dict[Arm, Conversation] = {"control": old.conversation, "candidate": new.conversation}
        self.problems = new.problems
        difference = first_difference(old.conversation, new.conversation)
        self.sees_edit = difference is not None
        reaches_model = difference and not proposal.model and spans_from(golden.messages, difference)
        self.start = difference if difference and reaches_model else 0
        self.blocker = _blocker(golden, config)

    @cached_property
    def _names(self) -> dict[str, str]:
        return (
            names_in(self._proposal.base, self.golden.conversation, self.golden.slots)
            if self.sees_edit
            else {}
        )

    def _edited_among(self, names: frozenset[str]) -> frozenset[str]:
        edited, then = self._proposal.edited, (self._names.get(name, name) for name in names)
        return frozenset(edited[name] for name in then if name in edited)

    @cached_property
    def uses(self) -> frozenset[str]:
        """The edited skills whose text reached the model in this golden."""
        return self._edited_among(self.golden.slots.used_skills)

    @cached_property
    def can_be_affected(self) -> bool:
        return self.sees_edit or bool(self._edited_among(self.golden.slots.listed_skills))

    @cached_property
    def classes(self) -> ToolClasses:
        return ToolClasses(self._config.file.tools, self.golden.setup.tools)

    @cached_property
    def criteria(self) -> list[Criterion]:
        return self.golden.criteria_under(self.classes)

    def prepare(self, client: PipelineClient) -> None:
        """Raises ApiError when a model has no provider or no price."""
        golden, proposal = self.golden, self._proposal
        arms: dict[Arm, tuple[SkillSet, str]] = {
            "candidate": (proposal.candidate, proposal.model or golden.setup.model),
            "control": (proposal.base, golden.setup.model),
        }
        for arm, (skills, model) in arms.items():
            setup, messages = self.filled[arm].setup, self.filled[arm].messages
            played = Conversation(replace(setup, model=model), messages)
            price = price_replay(client, played, spans_from(messages, self.start))
            script = Script(golden.conversation, golden.slots, skills.digest, model, self.start, golden.spare)
            self.orders[arm] = Order(script, skills, price)


def _blocker(golden: Golden, config: Config) -> str | None:
    """Why no replay of this golden could be trusted, if there is such a reason."""
    if golden.simulated and not config.simulated:
        return "It was recorded on the simulator, so it says nothing of a real model. Record it again."
    if config.simulated and not golden.simulated:
        return (
            "It was recorded on a real model, and is never judged on the simulator. "
            "Name its provider in ratchet.toml, with RATCHET_UPSTREAM unset or live."
        )
    if hosted := [tool.name for tool in golden.setup.tools if tool.hosted]:
        return (
            f"It has a hosted tool ({hosted[0]}), which the provider would really run, so it is not replayed."
        )
    if golden.setup.model == UNKNOWN_MODEL:
        return "It was imported with no model. Give its line a `model`, then import and bless it again."
    if not spans_from(golden.messages, 0):
        return "It holds no reply from the model. Bless the run again."
    return None
