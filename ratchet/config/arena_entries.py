"""The [arena] table of ratchet.toml. Rules that span keys are checked only when the arena is used."""

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StringConstraints

from ratchet.config.fields import Entry

MAX_CANDIDATES = 64
MAX_JUDGES = 16
DEFAULT_CRITERIA = (
    "Accuracy and correctness, helpfulness and completeness, clarity, and relevance to the prompt."
)

_OWN_FIELDS = frozenset(
    {"model", "messages", "n", "stream", "stream_options", "max_tokens", "max_completion_tokens"}
)
_SHOW_ONLY = ("starting_hp", "damage_unanimous", "damage_majority", "emblem")
_SPELT_HERE = {"model_id": "model", "id": "model", "headless_concurrency": "concurrency"}
_SUBTABLES = ("match", "gateway", "preflight")


def _as_float(value: object) -> float:
    if not isinstance(value, Decimal):
        raise TypeError
    return float(value)


def _request_fields(table: Any) -> Any:
    if isinstance(table, bool):
        raise ValueError(f"to say whether the model can think, write thinking = {str(table).lower()}")
    if not isinstance(table, dict):
        raise ValueError('it should be a table of request fields, such as { reasoning_effort = "high" }')
    if taken := sorted(_OWN_FIELDS & table.keys()):
        raise ValueError(f"Ratchet writes the request's {taken[0]} itself, so take it out of reasoning")
    try:
        return json.loads(json.dumps(table, default=_as_float, allow_nan=False))
    except (TypeError, ValueError):
        raise ValueError("it is sent as JSON, so it can hold no date, time, nan or inf") from None


Label = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")
]
Tokens = Annotated[int, Field(ge=1, le=10**7, strict=True)]
Panel = Annotated[tuple[Label, ...], Field(max_length=MAX_JUDGES)]


class CandidateEntry(Entry):
    model: Label
    name: Annotated[Label | None, BeforeValidator(lambda name: None if name == "" else name)] = None
    # Added to the request as they are.
    reasoning: Annotated[dict[str, Any], BeforeValidator(_request_fields)] = Field(default_factory=dict)
    max_tokens: Tokens | None = None
    # Only the battle page reads these two.
    thinking: bool | None = None
    categories: tuple[Label, ...] = ()


class ArenaEntry(Entry):
    candidates: Annotated[tuple[CandidateEntry, ...], Field(max_length=MAX_CANDIDATES)] = ()
    judges: Panel = ()
    replacement_judges: Panel = ()
    criteria: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = DEFAULT_CRITERIA
    min_successful_judges: Annotated[int, Field(ge=1, strict=True)] = 2
    max_rounds: Annotated[int, Field(ge=1, le=10**5, strict=True)] = 5
    seed: Annotated[int, Field(ge=0, lt=2**53, strict=True)] = 0
    concurrency: Annotated[int, Field(ge=1, le=256, strict=True)] = 4
    thinking_probe: bool = True
    candidate_max_tokens: Tokens = 2048
    judge_max_tokens: Tokens = 2048
    stream_read_timeout_s: Annotated[float, Field(gt=0, le=3600, allow_inf_nan=False)] = 1200
    judge_timeout_ms: Annotated[int, Field(ge=1, le=3_600_000)] = 90_000

    @property
    def models(self) -> tuple[str, ...]:
        return (*(candidate.model for candidate in self.candidates), *self.judges, *self.replacement_judges)


def orq_arena_advice(key: str, value: object) -> str | None:
    """What to write in place of a key from orq-arena's configuration."""
    if key in _SHOW_ONLY:
        return f"{key} belongs to orq-arena's TUI show, which Ratchet does not have. Remove it."
    if key in _SPELT_HERE:
        return f"Ratchet calls this key {_SPELT_HERE[key]}."
    if key == "base_url":
        return "base_url belongs to a provider. Write it under [providers.NAME] in ratchet.toml."
    if key not in _SUBTABLES or not isinstance(value, dict):
        return None
    kept: Sequence[str] = [name for name in value if name in ArenaEntry.model_fields]
    moved = [f"Write {', '.join(kept)} directly under [arena]."] if kept else []
    others = [orq_arena_advice(name, None) for name in value]
    return " ".join([f"there is no {key} table.", *moved, *filter(None, others)])
