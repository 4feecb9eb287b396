"""The environment laid over .env, with names in upper case."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from ratchet.config.errors import UserError
from ratchet.config.text import read_text


class Variable(NamedTuple):
    value: str
    source: str


def from_environment(environ: Mapping[str, str | None], source: str = "environment") -> dict[str, Variable]:
    """An empty value counts as unset. Where two spellings clash, the upper-case one wins."""
    upper_case_last = sorted(environ.items(), key=lambda item: item[0].isupper())
    return {
        name.upper(): Variable(value.strip(), source)
        for name, value in upper_case_last
        if value and value.strip()
    }


def from_dotenv(path: Path) -> dict[str, Variable]:
    # Some projects call their virtual environment .env.
    if not path.exists() or path.is_dir():
        return {}
    text = read_text(path)
    # dotenv skips a line that it cannot read, which would leave a mistyped cap at its default.
    for binding in parse_stream(io.StringIO(text)):
        line = binding.original.string
        if binding.error or (binding.value is None and (binding.key or "").upper().startswith("RATCHET_")):
            number = binding.original.line + line[: len(line) - len(line.lstrip())].count("\n")
            raise UserError(f"{path}, line {number}: write it as NAME=value, and close any quote.")
    return from_environment(dotenv_values(stream=io.StringIO(text)), ".env")
