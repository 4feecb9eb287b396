"""Every dialect, by name."""

from ratchet.wire.chat import Chat
from ratchet.wire.conversation import DialectName
from ratchet.wire.dialect import Dialect

DIALECTS: dict[DialectName, Dialect] = {dialect.name: dialect for dialect in (Chat(),)}
