"""A terminal's connection: sends what the ledger holds, as fast as the server allows."""

import logging
import secrets
from collections.abc import Callable, Iterable
from itertools import islice

from whovox.bus.curve import Credentials
from whovox.bus.dialer import Dialer
from whovox.bus.link import Downward, Enrolled, Hello, Room
from whovox.bus.loop import Loop
from whovox.bus.messages import AnyMessage, Format
from whovox.runners.network.ledger import Ledger

log = logging.getLogger(__name__)


class Uplink:
    def __init__(
        self,
        loop: Loop,
        address: str,
        credentials: Credentials,
        format: Format,
        ledger: Ledger,
        deliver: Callable[[list[AnyMessage]], None],
    ) -> None:
        """`deliver` gets what the decide slot would give, each message once."""
        self._ledger, self._deliver = ledger, deliver
        self._room = 0
        self._shedding = False
        self.enrolled: Enrolled | None = None
        hello = Hello(secrets.token_bytes(16), format)
        self.dialer = Dialer(loop, address, credentials, hello, Downward, self._take, self._rewind)

    def put(self, messages: Iterable[AnyMessage]) -> None:
        for message in messages:
            self._deliver(self._ledger.put(message))
        if not self.dialer.connected and self._ledger.shed() and not self._shedding:
            self._shedding = True
            log.warning("The terminal holds all the speech that it may, so the oldest is being dropped")
        self._send()

    def _take(self, message: Downward) -> None:
        if isinstance(message, Room):
            self._room += message.messages
        elif isinstance(message, Enrolled):
            self.enrolled = message
        else:
            self._deliver(self._ledger.settle(message))
        self._send()

    def _send(self) -> None:
        for message in islice(self._ledger.unsent(), self._room):
            self._room -= 1
            self.dialer.send(message)

    def _rewind(self) -> None:
        self._room, self._shedding = 0, False
        self._ledger.rewind()
