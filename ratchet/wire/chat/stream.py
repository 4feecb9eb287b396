"""Streamed chat replies."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ratchet.wire.chat.history import write_message
from ratchet.wire.chat.reply import envelope, finish_reason, read_reply, write_usage
from ratchet.wire.dialect import EventKind, Reply
from ratchet.wire.jsonio import Json, as_object, as_objects, as_text, dumps_text, loads, without
from ratchet.wire.sse import Event, write_event

_TEXT_FIELDS = ("content", "refusal", "reasoning_content", "reasoning")
_KEPT_FIELDS = ("id", "model", "service_tier", "usage", "error")
_FRAGMENT_FIELDS = frozenset({"index", "id", "function", "custom"})


@dataclass
class _OpenCall:
    index: object = None
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)

    def add(self, function: Json) -> None:
        name, arguments = as_text(function.get("name")), function.get("arguments", function.get("input"))
        # Some servers repeat the whole name in every fragment.
        self.name += "" if name == self.name else name
        if arguments is not None:
            self.arguments.append(arguments if type(arguments) is str else dumps_text(arguments))

    def whole(self) -> Json:
        arguments = "".join(self.arguments)
        if self.extra.get("type") == "custom":
            return {"id": self.id, "custom": {"name": self.name, "input": arguments}, **self.extra}
        return {"id": self.id, "function": {"name": self.name, "arguments": arguments}, **self.extra}


class ChatStreamReader:
    """Puts the first choice back together, and reads it as a whole reply."""

    def __init__(self) -> None:
        self._body: Json = {}
        self._text: dict[str, list[str]] = {}
        self._calls: list[_OpenCall] = []
        self._legacy_call: _OpenCall | None = None
        self._finish: object = None
        self._open_choices: set[str] = set()
        self._done = False
        self._usage_is_latest = False

    def feed(self, event: Event) -> EventKind:
        if event.data is None:
            return "content"
        if event.data.strip() == b"[DONE]":
            self._done = True
            return "last"
        try:
            chunk = as_object(loads(event.data))
        except ValueError:
            return "content"
        for name in _KEPT_FIELDS:
            if chunk.get(name):
                self._body[name] = chunk[name]
        choices = as_objects(chunk.get("choices"))
        for choice in choices:
            self._add_choice(choice)
        if chunk.get("usage"):
            self._usage_is_latest = True
            if not choices and not chunk.get("error"):
                return "usage"
        return "content"

    def _add_choice(self, choice: Json) -> None:
        index, delta = choice.get("index") or 0, as_object(choice.get("delta"))
        if any(value for name, value in delta.items() if name != "role"):
            self._usage_is_latest = False
            self._open_choices.add(str(index))
        if choice.get("finish_reason"):
            self._open_choices.discard(str(index))
        if index != 0:
            return
        self._finish = choice.get("finish_reason") or self._finish
        for name in _TEXT_FIELDS:
            if text := as_text(delta.get(name)):
                self._text.setdefault(name, []).append(text)
        for fragment in as_objects(delta.get("tool_calls")):
            call = self._call_for(fragment)
            call.add(as_object(fragment.get("function") or fragment.get("custom")))
            call.extra |= without(fragment, _FRAGMENT_FIELDS)
        if delta.get("function_call"):
            self._legacy_call = self._legacy_call or _OpenCall()
            self._legacy_call.add(as_object(delta["function_call"]))

    def _call_for(self, fragment: Json) -> _OpenCall:
        """A new id opens a call; otherwise the index picks one; otherwise the latest goes on."""
        call_id, index = as_text(fragment.get("id")), fragment.get("index")
        for call in reversed(self._calls):
            if index in (None, call.index) and (not call_id or call.id in (call_id, "")):
                call.id = call.id or call_id
                return call
        self._calls.append(_OpenCall(index, call_id))
        return self._calls[-1]

    @property
    def complete(self) -> bool:
        finished = self._done or (bool(self._finish) and not self._open_choices)
        return finished and "error" not in self._body

    def reply(self) -> Reply:
        message: Json = {name: "".join(pieces) for name, pieces in self._text.items()}
        message["tool_calls"] = [call.whole() for call in self._calls]
        if self._legacy_call:
            message["function_call"] = self._legacy_call.whole()["function"]
        reply = read_reply(self._body | {"choices": [{"message": message, "finish_reason": self._finish}]})
        # A running total from a stream that broke off, or went on afterwards, is lower than the bill.
        if not (self.complete and self._usage_is_latest):
            reply.usage = None
        return reply


def write_stream(reply: Reply, request: Json) -> Iterator[bytes]:
    head = envelope(reply, request["model"], "chat.completion.chunk")

    def chunk(delta: Json, finish: str | None = None) -> bytes:
        return write_event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    yield chunk({"role": "assistant", "content": ""})
    if reply.message:
        for word in re.findall(r"\s*\S+|\s+", reply.message.text):
            yield chunk({"content": word})
        for index, call in enumerate(write_message(reply.message).get("tool_calls", ())):
            yield chunk({"tool_calls": [{"index": index, **call}]})
    yield chunk({}, finish_reason(reply))
    if as_object(request.get("stream_options")).get("include_usage"):
        yield write_event(head | {"choices": [], "usage": write_usage(reply.usage)})
    yield b"data: [DONE]\n\n"
