"""What a call is for. Each purpose can have its own cap."""

from typing import Literal, get_args

Purpose = Literal[
    "agent", "screen", "check", "adjudicate", "extract", "narrative", "bench", "embed", "arena", "simulate"
]
PURPOSES: tuple[Purpose, ...] = get_args(Purpose)

# The purposes for which Ratchet, not a client, picks the model.
ModelPurpose = Literal["screen", "check", "adjudicate", "extract", "narrative", "embed"]
JUDGE_PURPOSES: tuple[ModelPurpose, ...] = ("screen", "check", "adjudicate", "extract", "narrative")
