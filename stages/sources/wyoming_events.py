"""Wyoming's events: a line of JSON, then more JSON and a payload of the lengths that it gives."""

import asyncio
from typing import Annotated, Any, NamedTuple

import msgspec

LONGEST_PART = 1 << 20

Length = Annotated[int, msgspec.Meta(ge=0, le=LONGEST_PART)]


class _Header(msgspec.Struct, omit_defaults=True):
    type: str
    version: str | None = None
    data: dict[str, Any] | None = None
    data_length: Length | None = None
    payload_length: Length | None = None


class Event(NamedTuple):
    type: str
    data: dict[str, Any]
    payload: bytes = b""
    version: str | None = None

    def encode(self) -> bytes:
        data = msgspec.json.encode(self.data) if self.data else b""
        header = _Header(self.type, self.version, None, len(data) or None, len(self.payload) or None)
        return b"".join([msgspec.json.encode(header), b"\n", data, self.payload])


async def read_event(reader: asyncio.StreamReader) -> Event | None:
    """None at the end of the stream. Whatever is malformed, too long or cut short raises ValueError."""
    if not (line := await reader.readline()):
        return None
    try:
        header = msgspec.json.decode(line, type=_Header)
        more = await reader.readexactly(header.data_length or 0)
        data = (header.data or {}) | msgspec.json.decode(more or b"{}", type=dict[str, Any])
        return Event(header.type, data, await reader.readexactly(header.payload_length or 0), header.version)
    except (msgspec.DecodeError, EOFError, RecursionError) as error:
        raise ValueError(f"not a Wyoming event: {error}") from error
