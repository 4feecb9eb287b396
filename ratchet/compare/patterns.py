"""Users' regular expressions, run in linear time."""

from collections.abc import Callable
from functools import lru_cache

MAX_PATTERN_CHARS = 500


@lru_cache(maxsize=256)
def searcher(pattern: str) -> Callable[[str], bool]:
    """Raises ValueError for a pattern that is invalid, too large, or needs backtracking."""
    # Python's own engine can take years on `(a+)+$`. Pydantic ships Rust's, which cannot.
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    if len(pattern) > MAX_PATTERN_CHARS:
        raise ValueError(f"it is longer than {MAX_PATTERN_CHARS} characters")
    try:
        validator = SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError as error:
        raise ValueError(str(error).strip().splitlines()[-1].rpartition(": ")[2].rstrip(".")) from None
    return lambda text: validator.isinstance_python(text.encode(errors="replace").decode())
