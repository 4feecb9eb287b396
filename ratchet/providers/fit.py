"""Fits a request to its provider. Nested values are replaced, never changed: the proxy still reads them."""

from dataclasses import dataclass

from ratchet.config.entries import Effort
from ratchet.wire.chat.demand import LIMIT_FIELDS
from ratchet.wire.conversation import DialectName
from ratchet.wire.jsonio import Json, as_object, as_objects
from ratchet.wire.usage import Demand


@dataclass(frozen=True, slots=True, kw_only=True)
class Fit:
    dialect: DialectName
    model_id: str
    default_limit: int
    chat_limit_field: str
    stream_usage: bool
    voyage: bool
    # These are set only for aliases and for Ratchet's own judges.
    thinking: Json | None = None
    thinking_tokens: int = 0
    effort: Effort | None = None
    cache_hints: bool = False

    def apply(self, body: Json, demand: Demand) -> None:
        body["model"] = self.model_id
        if self.dialect == "embeddings":
            demand.output_limit = 0
            if self.voyage:
                _for_voyage(body)
            return
        limit = self.default_limit if demand.output_limit is None else demand.output_limit
        if self.effort:
            self._ask_for_effort(body)
        if self.dialect == "chat":
            limit += self._set_thinking(body)
            for name in LIMIT_FIELDS:
                if name != self.chat_limit_field:
                    body.pop(name, None)
            body[self.chat_limit_field] = limit
            if demand.stream and self.stream_usage:
                body["stream_options"] = as_object(body.get("stream_options")) | {"include_usage": True}
        elif demand.output_limit is None:
            body["max_tokens" if self.dialect == "messages" else "max_output_tokens"] = limit
        demand.output_limit = limit
        if self.cache_hints and _mark_system_prompt(body) and demand.cache_write == "none":
            demand.cache_write = "short"

    def _ask_for_effort(self, body: Json) -> None:
        if self.dialect == "chat":
            body.setdefault("reasoning_effort", self.effort)
        else:
            holder = "output_config" if self.dialect == "messages" else "reasoning"
            body[holder] = {"effort": self.effort} | as_object(body.get(holder))

    def _set_thinking(self, body: Json) -> int:
        """Returns the tokens to add to the limit, since there is no field for a reasoning budget."""
        if not self.thinking:
            return 0
        template = as_object(body.get("chat_template_kwargs"))
        if "enable_thinking" in template or body.get("reasoning_effort") or body.get("reasoning"):
            return 0
        for name, value in self.thinking.items():
            body[name] = template | value if isinstance(value, dict) else value
        return self.thinking_tokens


def thinking_fields(style: str, on: bool) -> Json | None:
    if style == "chat_template_kwargs":
        return {"chat_template_kwargs": {"enable_thinking": on}}
    # An effort of "none" makes Nemotron Nano answer with nothing.
    return {"reasoning_effort": "high" if on else "low"} if style == "reasoning_effort" else None


def _for_voyage(body: Json) -> None:
    """OpenAI's clients send fields that Voyage spells differently or rejects."""
    if (dimensions := body.pop("dimensions", None)) is not None:
        body.setdefault("output_dimension", dimensions)
    if body.get("encoding_format") == "float":
        del body["encoding_format"]
    body.pop("user", None)


def _mark_system_prompt(body: Json) -> bool:
    def marked(text: str) -> list[Json]:
        return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]

    if isinstance(body.get("system"), str) and body["system"]:
        body["system"] = marked(body["system"])
        return True
    first, *rest = as_objects(body.get("messages")) or [{}]
    if first.get("role") == "system" and isinstance(first.get("content"), str):
        body["messages"] = [first | {"content": marked(first["content"])}, *rest]
        return True
    return False
