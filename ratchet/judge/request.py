"""Writes a judge's request in its provider's dialect. The route adds effort, thinking and cache hints."""

from msgspec import Struct

from ratchet.config.entries import StructuredOutput
from ratchet.config.models import aliases
from ratchet.config.purposes import ModelPurpose
from ratchet.config.settings import Settings
from ratchet.judge.answers import Answer, schema_of
from ratchet.providers.router import ModelChoice
from ratchet.wire.jsonio import Json, dumps_text

OUTPUT_TOKENS: dict[ModelPurpose, int] = {
    "screen": 400,
    "check": 1000,
    "adjudicate": 1000,
    "extract": 1500,
    "narrative": 400,
}


class Question(Struct, frozen=True):
    purpose: ModelPurpose
    instructions: str
    # Already fenced.
    data: str
    # Passes the response cache by.
    fresh: bool = False


def modes_for(choice: ModelChoice) -> tuple[StructuredOutput, ...]:
    """The ways to ask for JSON, strongest first."""
    if choice.structured != "auto":
        return (choice.structured,)
    # Messages has no plain JSON mode.
    return (
        ("json_schema", "prompt")
        if choice.dialect == "messages"
        else ("json_schema", "json_object", "prompt")
    )


def output_limit(purpose: ModelPurpose, choice: ModelChoice, settings: Settings) -> int:
    # The route adds the budget itself where it switches Ultra's thinking on.
    added_by_route = (
        choice.dialect == "chat"
        and choice.model == aliases(settings)["ultra"]
        and settings.ratchet_thinking_style != "none"
    )
    thinks = purpose == "adjudicate" and not added_by_route
    return OUTPUT_TOKENS[purpose] + (settings.ratchet_ultra_reasoning_budget if thinks else 0)


def write_request(
    question: Question, shape: type[Answer], choice: ModelChoice, mode: StructuredOutput, limit: int
) -> Json:
    schema = schema_of(shape)
    # In every mode, since some servers accept a schema and then ignore it.
    system = f"{question.instructions}\nAnswer with one JSON object of this schema, and nothing else:\n"
    system += dumps_text(schema)
    user = {"role": "user", "content": question.data}
    named = {"name": shape.__name__.lower(), "schema": schema, "strict": choice.strict_tools}
    body: Json = {"model": choice.model}
    if choice.dialect == "messages":
        body |= {"system": system, "messages": [user], "max_tokens": limit}
        if mode == "json_schema":
            body["output_config"] = {"format": {"type": mode, "schema": schema}}
    elif choice.dialect == "responses":
        body |= {
            "input": [{"role": "system", "content": system}, user],
            "max_output_tokens": limit,
            "store": False,
        }
        if mode != "prompt":
            body["text"] = {"format": {"type": mode} | (named if mode == "json_schema" else {})}
    else:
        body |= {"messages": [{"role": "system", "content": system}, user], "max_tokens": limit}
        if mode != "prompt":
            body["response_format"] = {"type": mode} | ({mode: named} if mode == "json_schema" else {})
    return body
