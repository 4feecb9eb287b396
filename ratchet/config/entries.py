"""The tables of ratchet.toml."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ratchet.config.fields import AnyCase, Url, Usd
from ratchet.config.purposes import ModelPurpose

ToolClass = Literal["read", "write", "consequential"]


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class ProviderEntry(Entry):
    kind: Annotated[Literal["openai", "anthropic", "voyage"], AnyCase] = "openai"
    base_url: Url | None = None
    api_key_env: str | None = None
    models: tuple[str, ...] = ("*",)
    pricing: Annotated[Literal["free"], AnyCase] | None = None


class PriceEntry(Entry):
    input_usd_per_mtok: Usd
    output_usd_per_mtok: Usd
    cache_read_usd_per_mtok: Usd | None = None
    cache_write_usd_per_mtok: Usd | None = None


class ModelEntry(Entry):
    provider: str | None = None
    model: str = Field(min_length=1)


class SkillsEntry(Entry):
    paths: tuple[str, ...] = ()
    goldens: str = "goldens"


class ProjectFile(Entry):
    providers: dict[str, ProviderEntry] = Field(default_factory=dict)
    prices: dict[str, PriceEntry] = Field(default_factory=dict)
    models: dict[ModelPurpose, ModelEntry] = Field(default_factory=dict)
    tools: dict[str, Annotated[ToolClass, AnyCase]] = Field(default_factory=dict)
    skills: SkillsEntry = SkillsEntry()
