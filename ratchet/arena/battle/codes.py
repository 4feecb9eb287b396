"""The code that a phone types to join a poll."""

import secrets

# No 0 or O, and no 1, I or L.
ALPHABET = "23456789ABCDEFGHJKMNPQRSTUVWXYZ"
LENGTH = 6


def new_code() -> str:
    return "".join(secrets.choice(ALPHABET) for _ in range(LENGTH))


def read_code(typed: str) -> str | None:
    """Forgives case, spaces and dashes. None if no poll could have this code."""
    code = "".join(typed.replace("-", " ").split())
    return (
        code.upper()
        if len(code) == LENGTH and code.isascii() and set(code.upper()) <= set(ALPHABET)
        else None
    )
