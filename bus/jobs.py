"""What a runner and its worker processes say to each other."""

import msgspec

from whovox.bus.messages import AnyMessage

ABANDONED = "the terminal has gone"  # as the error of a Close: the stream's open segment gets no verdict


class Note(msgspec.Struct, tag=str.lower, omit_defaults=True):
    pass


class Ready(Note):
    """The worker has loaded its models."""

    plan: bytes = b""  # what it runs, which after a swap is news to the runner


class Failed(Note):
    error: str


class Job(Note):
    """Messages of one stream. A stream has one job at a time with each slot, and that is the backpressure."""

    stream: str
    messages: list[AnyMessage]
    recap: list[AnyMessage] = msgspec.field(default_factory=list)  # brings a new worker up to date; not answered
    hurried: bool = False  # skip interim work
    release: bool = False  # afterwards, flush the stream and forget it


class Done(Note):
    stream: str
    messages: list[AnyMessage]


class Reset(Note):
    """The worker is to forget every stream. It answers Ready."""


class Captured(Note):
    """A source's next message, or None at its end. Each one spends a credit."""

    message: AnyMessage | None


class Credit(Note):
    pass


class Listening(Note):
    """A source asks for the verdicts of its streams."""


class Swap(Note):
    """A local user's request, answered by Ready or Failed."""

    slot: str
    use: str
    settings: list[str]


AnyNote = Ready | Failed | Job | Done | Captured | Credit | Listening | Swap
