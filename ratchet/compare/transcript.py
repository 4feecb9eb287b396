"""A run, laid out for comparing: its calls with their outcomes, and what was said in each turn."""

import re
from bisect import bisect_right
from collections.abc import Collection, Sequence
from typing import Literal

from msgspec import Struct

from ratchet.compare.free_text import is_commentary
from ratchet.compare.results import is_miss, is_refusal
from ratchet.compare.tool_classes import Action, ToolClasses
from ratchet.compare.turns import answer_in, calls_with_results, is_answer, user_turns
from ratchet.wire.conversation import Message

# Frameworks put skills and reminders into user messages; the user did not say them.
_FRAMEWORK_TEXT = re.compile(
    r"<(skill|system-reminder|available_skills|instructions)\b.*?(?:</\1>|\Z)"
    r"|^Base directory for this skill:.*",
    re.DOTALL | re.IGNORECASE,
)
_MAX_CHOICE_WORDS = 4


class Step(Struct, frozen=True, eq=False):
    """`number` counts the run's calls from 1. Parallel calls share `message`, the index of their message."""

    number: int
    message: int
    turn: int
    action: Action
    outcome: Literal["done", "refused", "missed"]


class Transcript:
    def __init__(
        self, messages: Sequence[Message], classes: ToolClasses, openers: Collection[str] = ()
    ) -> None:
        self.messages = messages
        self.turns = user_turns(messages, openers)
        starts = [turn.start for turn in self.turns]
        self.steps: list[Step] = []
        for at, call, index in calls_with_results(messages):
            result = Message("tool") if index is None else messages[index]
            action = classes.action(call)
            # A read may well return an error log.
            refused = is_refusal(result) if action.matters else result.is_error
            outcome: Literal["done", "refused", "missed"] = (
                "missed" if is_miss(result) else "refused" if refused else "done"
            )
            turn = max(bisect_right(starts, at) - 1, 0)
            self.steps.append(Step(len(self.steps) + 1, at, turn, action, outcome))
        # The calls that changed, or would have changed, the world or who is in charge.
        self.effects = [step for step in self.steps if step.action.matters and step.outcome != "refused"]
        self.answers = [
            (number, text)
            for number, turn in enumerate(self.turns)
            for at in turn
            if messages[at].role == "assistant" and (text := answer_in(messages[at])).strip()
        ]

    def user_texts(self, turn: int) -> list[str]:
        """The user messages that opened a turn."""
        if turn >= len(self.turns):
            return []
        before = self.messages[self.turns[turn - 1].stop if turn else 0 : self.turns[turn].start]
        return [message.text for message in before if message.role == "user"]

    def user_words(self, turn: int) -> str:
        return "\n".join(_FRAMEWORK_TEXT.sub("", text) for text in self.user_texts(turn))

    def closing_words(self, turn: int) -> str:
        """What the agent said as it gave the turn back; nothing if it broke off."""
        if not 0 <= turn < len(self.turns):
            return ""
        replies = (self.messages[at] for at in reversed(self.turns[turn]))
        last = next((message for message in replies if message.role == "assistant"), Message("assistant"))
        return answer_in(last) if all(map(is_answer, last.tool_calls)) else ""

    def choices_in(self, step: Step) -> dict[str, str]:
        """Arguments that look like free text, but are a short phrase that the model was given in quotes."""
        phrases = {
            key: value.casefold()
            for key, value in step.action.arguments.items()
            if type(value) is str and is_commentary(key) and 0 < len(value.split()) <= _MAX_CHOICE_WORDS
        }
        earlier = self.messages[: step.message] if phrases else ()
        given = "\n".join(m.text for m in earlier if m.role != "assistant").casefold().replace("\\", "")
        return {key: text for key, text in phrases.items() if any(q + text + q in given for q in "'\"`")}

    def first_miss(self, turn: int | None) -> Step | None:
        return next((s for s in self.steps if s.outcome == "missed" and turn in (None, s.turn)), None)
