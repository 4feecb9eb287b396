"""Model ids: the three aliases, each purpose's default, and output limits."""

import re
from typing import Literal

from ratchet.config.purposes import ModelPurpose
from ratchet.config.settings import Settings

Tier = Literal["nano", "super", "ultra"]

NANO = "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B"
SUPER = "nvidia/nemotron-3-super-120b-a12b"
ULTRA = "nvidia/Nemotron-3-Ultra-550b-a55b"
LIGHTNING = "nvidia/Nemotron-3_5-Lightning"
EMBED = "Qwen/Qwen3-Embedding-8B"

TIER_OF: dict[ModelPurpose, Tier] = {
    "screen": "nano",
    "extract": "nano",
    "narrative": "nano",
    "check": "super",
    "adjudicate": "ultra",
}

# Reasoning models are left out: their limits are so high that writing one in would reserve dollars a call.
_OUTPUT_LIMITS = (
    (r"gpt-3\.5-turbo|gpt-4-turbo|gpt-4-\d{4}-preview|gpt-4o-2024-05-13", 4096),
    (r"gpt-4o", 16384),
    (r"gpt-4\.1", 32768),
    (r"claude-3-(?:haiku|sonnet|opus)", 4096),
    (r"claude-3[-.]5-|deepseek-chat$|gemini-(?:1\.5|2\.0)-", 8192),
)


def aliases(settings: Settings) -> dict[str, str]:
    return {
        "nano": settings.ratchet_model_nano or NANO,
        "super": settings.ratchet_model_super or SUPER,
        "ultra": settings.ratchet_model_ultra or ULTRA,
    }


def default_model(settings: Settings, purpose: ModelPurpose) -> str:
    if purpose == "embed":
        return settings.ratchet_model_embed or EMBED
    return aliases(settings)[TIER_OF[purpose]]


def own_output_limit(model: str) -> int | None:
    name = model.rpartition("/")[2]
    return next((limit for pattern, limit in _OUTPUT_LIMITS if re.match(pattern, name)), None)
