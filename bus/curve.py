"""What the two ends of a connection between hosts agree on. bus/door.py listens, and bus/dialer.py calls."""

import re
from typing import Annotated

import msgspec

from whovox.bus.jobs import Note

BEAT = b""  # sent by either end that has had nothing else to say for BEAT_S
BEAT_S = 4.0
SILENCE_S = 12.0  # a connection that has been silent for so long is given up

Key = Annotated[str, msgspec.Meta(pattern=r"^[-0-9a-zA-Z.:+=^!/*?&<>()\[\]{}@%$#]{40}$")]


class Refused(Note):
    """The listener's last word on a connection. Calling again will not help."""

    reason: str


class Credentials(msgspec.Struct, frozen=True):
    """A caller's own key pair and the listener's public key, in Z85."""

    public: Key
    secret: Key
    server: Key


def split_address(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"tcp://(\[[^\]]+\]|[^:/\s]+):(\d{1,5})/?", address)
    if not found or int(found[2]) > 65_535:
        raise ValueError(f"an address looks like tcp://HOST:PORT, not {address!r}")
    return found[1].strip("[]"), int(found[2])


def join_address(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"
