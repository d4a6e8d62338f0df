"""Serves the page and its events on loopback, under a secret path."""

import json
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from whovox.runners.monitor import events
from whovox.runners.running import Connection

PAGE = Path(__file__).parent / "page"
FILES = {
    "": ("index.html", "text/html; charset=utf-8"),
    "monitor.css": ("monitor.css", "text/css"),
    "monitor.js": ("monitor.js", "text/javascript"),
}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Monitor(ThreadingHTTPServer):
    """Any user or web site can reach a loopback port, but only someone who was given `url` gets an answer."""

    def __init__(self, pipeline: Connection, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.pipeline, self.secret = pipeline, secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.secret}/"


class _Handler(BaseHTTPRequestHandler):
    server: Monitor
    timeout = 30

    def do_GET(self) -> None:
        secret, slash, name = self.path.removeprefix("/").partition("/")
        is_local = self.headers.get("Host", "").rsplit(":", 1)[0] in ("127.0.0.1", "localhost")
        if not (slash and is_local and secrets.compare_digest(secret.encode(), self.server.secret.encode())):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Open the address that `whovox monitor` printed")
        elif name == "events":
            self._begin("text/event-stream")
            with suppress(OSError):  # the page was closed
                for event in events.follow(self.server.pipeline):
                    self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        elif name in FILES:
            self._begin(FILES[name][1])
            self.wfile.write((PAGE / FILES[name][0]).read_bytes())
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, *_: object) -> None:
        """Requests are not logged, since their paths hold the secret."""

    def _begin(self, content_type: str) -> None:
        self.send_response(HTTPStatus.OK)
        for header in {"Content-Type": content_type, **HEADERS}.items():
            self.send_header(*header)
        self.end_headers()
