"""What a chat request may cost."""

from typing import Any

from ratchet.wire import validate
from ratchet.wire.errors import bad_request
from ratchet.wire.jsonio import Json, as_object, as_objects, as_text
from ratchet.wire.usage import Demand

MAX_CHOICES = 128
LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
CLIENT_TOOL_TYPES = ("function", "custom", None)

# Chat templates add a default system prompt, and instructions on how to call tools.
_TEMPLATE_TOKENS = 128
_TOOL_PREAMBLE_TOKENS = 1024
_SEARCH_FIELDS = ("web_search_options", "search_parameters", "plugins", "data_sources", "mcp_servers")


def read_demand(body: Json) -> Demand:
    model = validate.model_name(body)
    messages = validate.object_list(body, "messages", required=True)
    tools = validate.object_list(body, "tools")
    validate.optional_object(body, "stream_options")
    limits = [validate.whole_number(body, name, 1, validate.MAX_OUTPUT_LIMIT) for name in LIMIT_FIELDS]
    demand = Demand(
        model=model,
        stream=validate.flag(body, "stream"),
        output_limit=max(filter(None, limits), default=None),
        choices=max(validate.whole_number(body, name, 1, MAX_CHOICES) or 1 for name in ("n", "best_of")),
        service_tier=validate.optional_text(body, "service_tier"),
        audio=bool(body.get("audio")),
        hidden_tokens=_TEMPLATE_TOKENS + (_TOOL_PREAMBLE_TOKENS if tools or "functions" in body else 0),
        fallback_models=_fallback_models(body),
        unbounded=_unbounded(body, model, tools),
    )
    for holder in (body, *tools):
        _note_cache_marker(holder, demand)
    for message in messages:
        content = message.get("content")
        if type(message.get("role")) is not str:
            raise bad_request("messages", "a list of objects that each have a `role`")
        if type(content) is list:
            for part in as_objects(content):
                _note_part(part, demand)
        elif type(content) is not str and content is not None and type(content) is not dict:
            raise bad_request("messages", "a list whose `content` is text or a list of parts")
        if message.get("audio"):
            demand.audio = True
            demand.documents += 1
    return demand


def _note_part(part: Json, demand: Demand) -> None:
    _note_cache_marker(part, demand)
    kind = as_text(part.get("type"))
    if kind in ("text", "refusal", "thinking", ""):
        return
    if kind == "image_url":
        demand.images += 1
    else:
        demand.documents += 1
        demand.audio |= "audio" in kind
    media = as_object(part.get(kind))
    demand.media_bytes += sum(len(as_text(media.get(name))) for name in ("url", "data", "file_data"))


def _note_cache_marker(holder: Json, demand: Demand) -> None:
    """Routers pass Anthropic's markers through this dialect."""
    marker = holder.get("cache_control")
    if marker and demand.cache_write != "long":
        demand.cache_write = "short" if as_object(marker).get("ttl") in (None, "5m") else "long"


def _fallback_models(body: Json) -> tuple[str, ...]:
    models: Any = body.get("models") or []
    if type(models) is not list or not all(type(model) is str for model in models):
        raise bad_request("models", "a list of model names")
    return tuple(models)


def _unbounded(body: Json, model: str, tools: list[Json]) -> tuple[str, ...]:
    # An empty web_search_options object turns search on; an empty list of plugins turns nothing on.
    features = [name for name in _SEARCH_FIELDS if body.get(name) not in (None, [])]
    features += [str(tool["type"]) for tool in tools if tool.get("type") not in CLIENT_TOOL_TYPES]
    if model.endswith(":online") or "-search-" in model:
        features.append(model)
    return tuple(features)
