"""What a hub and a host that lends it workers say to each other."""

from whovox.bus.jobs import Done, Job, Note


class Offer(Note):
    """Opens a connection: each slot that the host would run, with all that its results depend on."""

    slots: dict[str, dict[str, str]]


class Roster(Note):
    """Answers Offer, and follows every change to the gallery. A name comes with its speaker's id and stamp."""

    speakers: dict[str, tuple[int, int]]


class Want(Note):
    name: str


class Voice(Note):
    """Answers Want with the speaker's samples, as the gallery keeps them, and the models cached so far."""

    name: str
    version: tuple[int, int]
    samples: list[tuple[str, bytes, int, str | None, float]]
    models: dict[str, bytes]


class Joined(Note):
    worker: bytes
    slot: str
    pid: int


class Left(Note):
    worker: bytes


class Assigned(Note):
    worker: bytes
    job: Job


class Finished(Note):
    worker: bytes
    done: Done


ToHub = Offer | Want | Joined | Left | Finished
FromHub = Roster | Voice | Assigned
