"""The msgpack form of everything on the bus: `[version, body]`, with arrays as `{dtype, shape, data}`."""

from functools import cache
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

VERSION = 1


class WireError(ValueError):
    """Bytes that are not a message of the expected kind."""


class _Array(msgspec.Struct):
    dtype: Literal["|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f2", "<f4", "<f8"]
    shape: Annotated[list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]], msgspec.Meta(max_length=8)]
    data: bytes


def _pack(value: object) -> object:
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.str, "shape": value.shape, "data": value.tobytes()}
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a {type(value).__name__} cannot be sent")


def _unpack(_: type, value: object) -> np.ndarray:
    array = msgspec.convert(value, _Array, builtin_types=(bytes,))
    return np.frombuffer(array.data, array.dtype).reshape(array.shape)


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_pack)
_ENVELOPE = msgspec.msgpack.Decoder(tuple[int, msgspec.Raw])


@cache
def _decoder(expected: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(expected, dec_hook=_unpack)


def encode(body: object) -> bytes:
    return _ENCODER.encode((VERSION, body))


def decode(wire: bytes, expected: Any) -> Any:
    """The body, checked against the type `expected`. Arrays in it are read-only."""
    try:
        version, body = _ENVELOPE.decode(wire)
        if version != VERSION:
            raise ValueError(f"it has wire version {version}, and this whovox speaks version {VERSION}")
        return _decoder(expected).decode(body)
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise WireError(f"not a valid message: {error}") from error
