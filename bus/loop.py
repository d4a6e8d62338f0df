"""One thread's sockets and timers."""

import time
from collections.abc import Callable, Iterator

import zmq

from whovox.bus.local import Socket

TICK_S = 0.2
BATCH = 64  # messages read from one socket before the others get their turn

Action = Callable[[], None]


class Loop:
    def __init__(self) -> None:
        self.each_tick: list[Action] = []
        self.each_turn: list[Action] = []
        self._poller, self._readers = zmq.Poller(), dict[Socket, Action]()
        self._next_tick = time.monotonic()

    def watch(self, socket: Socket, on_readable: Action) -> None:
        self._readers[socket] = on_readable
        self._poller.register(socket, zmq.POLLIN)

    def forget(self, socket: Socket) -> None:
        del self._readers[socket]
        self._poller.unregister(socket)

    def turn(self, wait: bool = True) -> None:
        """Do what is due, waiting for a tick's time at most. Ticks ride on other work, as each waking costs."""
        wait_s = TICK_S if wait else 0
        if not self._readers:
            time.sleep(wait_s)  # a poller with no sockets does not wait
        for socket, _ in self._poller.poll(round(wait_s * 1000)):
            if read := self._readers.get(socket):
                read()
        if (now := time.monotonic()) >= self._next_tick:
            self._next_tick = now + TICK_S
            for action in self.each_tick:
                action()
        for action in self.each_turn:
            action()


def arrived(socket: Socket) -> Iterator[list[zmq.Frame]]:
    """A batch of the messages that can be read at once."""
    for _ in range(BATCH):
        try:
            yield socket.recv_multipart(zmq.NOBLOCK, copy=False)
        except zmq.Again:
            return
