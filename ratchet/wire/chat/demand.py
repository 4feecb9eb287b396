"""What a chat request may cost."""

from ratchet.wire import validate
from ratchet.wire.caching import note_markers
from ratchet.wire.errors import bad_request
from ratchet.wire.jsonio import Json, as_object, as_objects, as_text
from ratchet.wire.openai_common import fallback_models, hidden_tokens, searching
from ratchet.wire.usage import Demand

MAX_CHOICES = 128
LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
CLIENT_TOOL_TYPES = ("function", "custom", None)

# Each beats the standard limit on some server, and is ignored by the rest.
_OTHER_LIMIT_FIELDS = ("n_predict", "num_predict", "max_new_tokens", "max_output_tokens")
_CHOICE_FIELDS = ("n", "best_of", "n_cmpl", "num_return_sequences")
# Gateways take the other dialects' parts too. Each of these holds all that the model will read of it.
_TEXT_PARTS = ("text", "refusal", "thinking", "redacted_thinking", "input_text", "output_text", "tool_use")


def read_demand(body: Json) -> Demand:
    model = validate.model_name(body)
    messages = validate.object_list(body, "messages", required=True)
    tools = validate.object_list(body, "tools")
    validate.optional_object(body, "stream_options")
    limits = [validate.whole_number(body, name, 1, validate.MAX_OUTPUT_LIMIT) for name in LIMIT_FIELDS]
    fallbacks = fallback_models(body)
    hosted = [as_text(tool["type"]) or "tools" for tool in tools if tool.get("type") not in CLIENT_TOOL_TYPES]
    demand = Demand(
        model=model,
        stream=validate.flag(body, "stream"),
        output_limit=max(filter(None, limits), default=None),
        choices=max(validate.whole_number(body, name, 1, MAX_CHOICES) or 1 for name in _CHOICE_FIELDS),
        service_tier=validate.optional_text(body, "service_tier"),
        audio=bool(body.get("audio"))
        or (type(body.get("modalities")) is list and "audio" in body["modalities"]),
        hidden_tokens=hidden_tokens(bool(tools) or "functions" in body, body.get("response_format")),
        fallback_models=fallbacks,
        unbounded=tuple(dict.fromkeys(searching(body, model, *fallbacks) + hosted)),
    )
    _note_other_limits(body, demand)
    for holder in (body, *tools):
        note_markers(holder, demand)
    for message in messages:
        _note_message(message, demand)
    return demand


def _note_other_limits(body: Json, demand: Demand) -> None:
    """Such a field can raise a standard limit, but cannot stand in for one. Below 1 it means no limit."""
    for name in _OTHER_LIMIT_FIELDS:
        limit = body.get(name)
        if demand.output_limit and type(limit) is int and 0 < limit <= validate.MAX_OUTPUT_LIMIT:
            demand.output_limit = max(demand.output_limit, limit)
        elif limit is not None:
            demand.unbounded += (name,)


def _note_message(message: Json, demand: Demand) -> None:
    content = message.get("content")
    if type(message.get("role")) is not str:
        raise bad_request("messages", "a list of objects that each have a `role`")
    if type(content) is list:
        for part in as_objects(content):
            _note_part(part, demand)
    elif type(content) is dict:
        _note_part(content, demand)
    elif type(content) is not str and content is not None:
        raise bad_request("messages", "a list whose `content` is text or a list of parts")
    note_markers(message, demand)
    if message.get("audio"):
        demand.audio = True
        demand.documents += 1


def _note_part(part: Json, demand: Demand) -> None:
    note_markers(part, demand)
    # vLLM takes an image with no `type`.
    kind = as_text(part.get("type")) or ("image_url" if "image_url" in part else "text")
    if kind in _TEXT_PARTS:
        return
    if kind == "image_url":
        demand.images += 1
    else:
        demand.documents += 1
        demand.audio |= "audio" in kind
    media = part.get(kind)
    inline = [media, *(as_object(media).get(name) for name in ("url", "data", "file_data"))]
    demand.media_bytes += sum(len(as_text(value)) for value in inline)
