"""Accepts an intended change: the replay becomes the golden."""

from collections.abc import Sequence

from msgspec.structs import replace

from ratchet.compare.results import is_miss
from ratchet.compare.turns import calls_with_results
from ratchet.config.load import Config
from ratchet.gate.bless import SkillFinder, make_golden, users_criteria, with_criteria
from ratchet.gate.verdict import Successor
from ratchet.traces.golden import Golden
from ratchet.wire.conversation import Message, said


def succeed(config: Config, finder: SkillFinder, old: Golden, successor: Successor) -> Golden:
    """Expectations are derived anew; those that a person wrote stay."""
    new = make_golden(config, finder, old.id, successor.conversation, simulated=old.simulated)
    spare = () if config.settings.ratchet_cassette_refresh else _spare(old, new.messages)
    return replace(with_criteria(new, users_criteria(old)), task=old.task, spare=spare, masked=old.masked)


def unanswered_calls(golden: Golden) -> list[str]:
    """The tools of calls that no real tool has ever answered."""
    messages = golden.messages
    return [
        call.name for _, call, at in calls_with_results(messages) if at is not None and is_miss(messages[at])
    ]


def _spare(old: Golden, kept: Sequence[Message]) -> tuple[Message, ...]:
    """Real results cannot be had again without running real tools, so none is thrown away."""
    known = {(call.name, call.arguments) for message in kept for call in message.tool_calls}
    skill_texts = {slot.at.message for slot in old.slots.texts}
    pairs: list[Message] = []
    for messages, skipped in ((old.messages, skill_texts), (old.spare, set())):
        for _, call, at in calls_with_results(messages):
            is_real = at is not None and at not in skipped and not is_miss(messages[at])
            if at is not None and is_real and (call.name, call.arguments) not in known:
                known.add((call.name, call.arguments))
                pairs += [Message("assistant", tool_calls=(call,)), messages[at]]
    return (said("user", ""), *pairs) if pairs else ()
