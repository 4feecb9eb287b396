"""Agents that change their prompt, tools or model in mid-run, as at a hand-off.

A golden marks each stage with system messages, so that its prompt gets slots like any other text.
"""

from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from ratchet.traces.runs import Run, Stage
from ratchet.wire.conversation import Conversation, Message
from ratchet.wire.jsonio import Json, as_object, as_text

_MARK = "ratchet_stage"


def is_mark(message: Message) -> bool:
    return message.role == "system" and _MARK in (message.native or ())


def with_marks(run: Run) -> Conversation:
    conversation, first = run.conversation, run.stages[0]
    if len(run.stages) == 1:
        return conversation
    messages = list(conversation.messages)
    for before, stage in reversed(list(zip((first, *run.stages), run.stages, strict=False))):
        at = max(stage.start, len(first.system))
        messages[at:at] = _marks(stage, before)
    return Conversation(conversation.setup, tuple(messages))


def _marks(stage: Stage, before: Stage) -> list[Message]:
    """One that gives the set-up and, where the prompt changes, one for each of its messages."""
    setup, is_new = stage.setup, stage.system != before.system
    facts = {"model": setup.model, "tools": [tool.name for tool in setup.tools], "params": setup.params}
    prompt = [replace(message, native=(message.native or {}) | {_MARK: "prompt"}) for message in stage.system]
    return [Message("system", native={_MARK: facts | {"new_prompt": is_new}}), *(prompt if is_new else ())]


def marks_after(messages: Sequence[Message], result: int) -> tuple[Message, ...]:
    """The stage that began once the tool result at that index, and any made with it, were in."""
    return tuple(filter(is_mark, takewhile(lambda message: message.role != "assistant", messages[result:])))


def as_sent(conversation: Conversation, *, keep_model: bool = False) -> Conversation:
    """The request that the agent makes at the end of this conversation, in whatever stage it is by then."""
    setup, marks = conversation.setup, list(filter(is_mark, conversation.messages))
    if not marks:
        return conversation
    system = tuple(takewhile(lambda m: m.role == "system" and not is_mark(m), conversation.messages))
    turns = tuple(message for message in conversation.messages[len(system) :] if not is_mark(message))
    facts: Json = {}
    for mark in marks:
        native = dict(mark.native or {})
        if (said := native.pop(_MARK)) == "prompt":
            system += (replace(mark, native=native or None),)
        else:
            facts = as_object(said)
            system = () if facts.get("new_prompt") else system
    offered, params = facts.get("tools"), as_object(facts.get("params"))
    tools = tuple(tool for tool in setup.tools if type(offered) is list and tool.name in offered)
    model = setup.model if keep_model else as_text(facts.get("model")) or setup.model
    return Conversation(replace(setup, model=model, tools=tools, params=params), system + turns)
