"""The addresses of sources that listen on the network."""

import logging
import socket
from urllib.parse import urlsplit

from whovox.models.errors import UsageError, WhovoxError

LOOPBACK = "127.0.0.1"  # these protocols have no authentication, so other machines get in only if a host is given

log = logging.getLogger(__name__)


def address(url: str, scheme: str) -> tuple[str, int]:
    form = f"{url!r} is not of the form {scheme}://[HOST]:PORT"
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError as error:
        raise UsageError(form) from error
    if port is None or parts.scheme != scheme or parts.path.strip("/") or parts.query:
        raise UsageError(form)
    return parts.hostname or LOOPBACK, port


def listen(url: str, scheme: str, kind: socket.SocketKind) -> socket.socket:
    """A bound socket. Port 0 takes any that is free, and the log says which."""
    try:
        family, _, _, _, where = socket.getaddrinfo(*address(url, scheme), type=kind)[0]
        if kind == socket.SOCK_STREAM:
            listener = socket.create_server(where, family=family)
        else:
            listener = socket.socket(family, kind)
            listener.bind(where)
    except OSError as error:
        raise WhovoxError(f"cannot listen on {url}: {error.strerror}") from error
    host, port = listener.getsockname()[:2]
    log.info("Listening on %s://%s:%d", scheme, f"[{host}]" if ":" in host else host, port)
    return listener
