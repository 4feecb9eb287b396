"""The turns of a conversation, and which result answers which call."""

from collections.abc import Collection, Iterator, Sequence

from ratchet.compare.names import bare_name, words_of
from ratchet.compare.verbs import names_answer
from ratchet.wire.conversation import Message, ToolCall


def is_answer(call: ToolCall) -> bool:
    return names_answer(words_of(bare_name(call.name)))


def answer_in(message: Message) -> str:
    """What a reply tells the user, which some frameworks take from the arguments of a call."""
    return next((call.arguments for call in message.tool_calls if is_answer(call)), message.text)


def user_turns(messages: Sequence[Message], openers: Collection[str] = ()) -> list[range]:
    """For each turn, the indexes of what the agent produced after the user spoke.

    User messages that directly follow a tool result come from the agent's framework and belong to the turn,
    unless the call was itself the answer, or their text is among the `openers`.
    A last user message that got no answer is not a turn.
    """
    turns: list[range] = []
    start: int | None = None
    stop, after_tool, user_spoke, answered = 0, False, False, False
    for at, message in enumerate(messages):
        if message.role == "system":
            continue
        if message.role == "user" and (not after_tool or message.text in openers):
            # A greeting before the user's first word answers nothing.
            if start is not None and user_spoke:
                turns.append(range(start, stop))
            start, after_tool, user_spoke = None, False, True
        else:
            start, stop = at if start is None else start, at + 1
            if message.role == "assistant":
                answered = any(map(is_answer, message.tool_calls))
            after_tool = message.role != "assistant" and not answered
    return turns if start is None else [*turns, range(start, stop)]


def calls_with_results(messages: Sequence[Message]) -> Iterator[tuple[int, ToolCall, int | None]]:
    """Each call, between the index of its message and that of its result.

    Ids repeat within a run, so they only sort out the results of one assistant message.
    """
    for at, message in enumerate(messages):
        if not message.tool_calls:
            continue
        waiting: list[int] = []
        for later in range(at + 1, len(messages)):
            if messages[later].role == "assistant":
                break
            if messages[later].role == "tool":
                waiting.append(later)
        by_id: list[int | None] = []
        for call in message.tool_calls:
            result = next((index for index in waiting if messages[index].tool_call_id == call.id), None)
            by_id.append(result)
            if result is not None:
                waiting.remove(result)
        for call, result in zip(message.tool_calls, by_id, strict=True):
            yield at, call, waiting.pop(0) if result is None and waiting else result
