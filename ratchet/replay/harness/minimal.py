"""The minimal harness: a bare tool loop over the golden's own prompt, tools, parameters and model."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection

from ratchet.replay.batch import Stretch
from ratchet.replay.stage import Span, Stage, Tools
from ratchet.wire.conversation import Conversation, Message

Ask = Callable[[Conversation], Awaitable[Message]]

# A replay may take twice the recorded steps, and this many more, before it counts as endless.
_SPARE_STEPS = 6


async def play(stage: Stage, turns: Collection[int] | None, ask: Ask) -> tuple[Stretch, ...]:
    """Turns go one after another, so that each finds the one before it in the provider's prompt cache."""
    return tuple([await _play_turn(stage, s, ask) for s in stage.spans if turns is None or s.turn in turns])


async def _play_turn(stage: Stage, span: Span, ask: Ask) -> Stretch:
    history, recorded = stage.messages[: span.start], stage.messages[span.start : span.stop]
    replies = [message for message in recorded if message.role == "assistant"]
    # Some agents stop at a tool, such as a hand-off or a structured result, and so must the replay.
    closing = {call.name for call in replies[-1].tool_calls}
    calls_to_go = Counter(call.name for reply in replies for call in reply.tool_calls if call.name in closing)
    tools = Tools(stage, span)
    made: list[Message] = []
    for _ in range(2 * len(replies) + _SPARE_STEPS):
        reply = await ask(Conversation(stage.setup, (*history, *made)))
        made.append(reply)
        calls_to_go -= Counter(call.name for call in reply.tool_calls)
        closed = bool(closing) and not calls_to_go
        if not (closed and recorded[-1].role == "assistant"):
            answers = [tools.answer(call) for call in reply.tool_calls]
            made += [answer[0] for answer in answers] + [added for answer in answers for added in answer[1:]]
        if closed or not reply.tool_calls:
            return Stretch(*span, tuple(made), tuple(tools.loaded), tuple(tools.read))
    return Stretch(*span, tuple(made), tuple(tools.loaded), tuple(tools.read), endless=True)
