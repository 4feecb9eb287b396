"""Stand-ins for what leaves the machine: exported goldens and reports."""

import re
from collections.abc import Collection

from ratchet.traces.privacy.patterns import identity
from ratchet.traces.privacy.vault import Vault

# An escape is matched only so that its digits are passed over.
_NUMBER = re.compile(rb"\\u[0-9a-fA-F]{4}|(?<!\d)(\d(?:[ .()-]{0,2}+\d){6,14})(?!\d)")
_DIGIT = re.compile(rb"\d")


def mask_everywhere(vault: Vault, document: bytes, personal: Collection[str], keep: Collection[str]) -> bytes:
    """A number that only a label shows to be a phone is one wherever else it stands, as in an argument."""
    known = set(map(identity, personal)) - set(map(identity, keep))

    def stand_in(found: re.Match[bytes]) -> bytes:
        if not found[1] or identity(found[1].decode()) not in known:
            return found[0]
        digits = b"".join(_DIGIT.findall(found[1]))
        fresh = iter(_DIGIT.findall(vault.mask_document(b"phone: " + digits)))
        return _DIGIT.sub(lambda _: next(fresh), found[1])

    return _NUMBER.sub(stand_in, vault.mask_document(document, keep))
