"""Every dialect, by name."""

from ratchet.wire.chat import Chat
from ratchet.wire.conversation import DialectName
from ratchet.wire.dialect import Dialect
from ratchet.wire.embeddings import Embeddings
from ratchet.wire.messages import Messages
from ratchet.wire.responses import Responses

_ALL: tuple[Dialect, ...] = (Chat(), Responses(), Messages(), Embeddings())

DIALECTS: dict[DialectName, Dialect] = {dialect.name: dialect for dialect in _ALL}
