"""One slot's traffic: which worker serves each stream, what is waiting, and what a new worker would need."""

import subprocess
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from whovox.bus.jobs import Done, Job
from whovox.bus.messages import AnyMessage, Block, Close, Gap, Open, end_time, ends_segment, is_interim

LARGEST_JOB = 64  # messages, so that one stream cannot keep a worker from the others for long
BUSY_JOBS = 4  # a worker with this many jobs queued is spared interim work
STRIKES = 3  # deaths of a worker on the same job, after which the job is taken for the cause
SAMPLE_RECAP = 8  # blocks of samples that give a new front end back the overlap between frames


@dataclass(eq=False)
class Worker:
    id: bytes
    slot: str
    use: str
    pid: int
    send: Callable[[Job], object]
    process: subprocess.Popen[bytes] | None = None  # None on another host
    host: str = ""
    ready: bool = False
    on_trial: bool = False  # a swap's new stage, until it has started
    failure: str | None = None
    retiring: bool = False  # it takes no new streams, and gives up each one at a segment boundary
    streams: int = 0
    jobs: deque["Lane"] = field(default_factory=deque)  # in the order in which it does them
    messages: int = 0


@dataclass(eq=False)
class Lane:
    """One stream at one slot."""

    stream: str
    worker: Worker | None = None
    opening: Open | None = None
    output: Open | None = None
    journal: list[AnyMessage] = field(default_factory=list)  # answered input that the stage still holds
    job: Job | None = None
    waiting: deque[AnyMessage] = field(default_factory=deque)
    in_segment: bool = False
    strikes: int = 0
    taken_s: float = 0.0  # how far vad has read; it holds what lies between this and `given_s`
    given_s: float = 0.0

    @property
    def backlog(self) -> int:
        return len(self.waiting) + (len(self.job.messages) if self.job else 0)


class Station:
    def __init__(self, slot: str) -> None:
        self.slot = slot
        self.workers: list[Worker] = []
        self.lanes: dict[str, Lane] = {}
        self.backlog = 0  # messages taken in and not yet answered

    def put(self, messages: Iterable[AnyMessage]) -> None:
        touched = {}
        for message in messages:
            if message.stream in self.lanes or isinstance(message, Open | Close):
                lane = self.lanes.get(message.stream) or self.lanes.setdefault(message.stream, Lane(message.stream))
                lane.waiting.append(message)
                touched[lane.stream] = lane
                self.backlog += 1
        for lane in touched.values():
            self._dispatch(lane)

    def answer(self, worker: Worker, done: Done) -> list[AnyMessage]:
        """Take a worker's answer, and return what goes on to the next slot."""
        lane = self.lanes.get(done.stream)
        if lane is None or lane.worker is not worker or lane.job is None:
            return []
        job, lane.job, lane.strikes = lane.job, None, 0
        worker.jobs.remove(lane)
        worker.messages += len(job.messages)
        self.backlog -= len(job.messages)
        outputs = [message for message in done.messages if self._is_news(lane, message)]
        self._note(lane, job.messages, outputs)
        closed = bool(job.messages) and isinstance(job.messages[-1], Close)
        if job.release or closed:
            self._part(lane)
        if closed:
            lane.opening = lane.output = None
            if not lane.waiting:
                del self.lanes[lane.stream]
        self._dispatch(lane)
        return outputs

    def blame(self, worker: Worker, error: str) -> bool:
        """Count a death against the job in hand. A stream whose job keeps killing workers is closed with `error`."""
        if not worker.jobs:
            return False
        lane = worker.jobs[0]
        lane.strikes += 1
        self.lanes[lane.stream] = self.lanes.pop(lane.stream)  # next time it goes last, and delays nobody
        if lane.strikes < STRIKES:
            return False
        self.backlog -= lane.backlog - 1
        lane.opening = lane.job = None
        lane.journal, lane.in_segment = [], False
        lane.waiting, lane.strikes = deque([Close(stream=lane.stream, error=error)]), 0
        return True

    def lose(self, worker: Worker) -> None:
        """Whatever the worker had not answered goes to another, so each result is passed on exactly once."""
        self.workers.remove(worker)
        for lane in self.lanes.values():
            if lane.worker is worker:
                lane.waiting.extendleft(reversed(lane.job.messages if lane.job else ()))
                if lane.in_segment and not lane.journal:
                    start, end = round(lane.given_s, 2), round(lane.taken_s, 2)
                    lane.waiting.appendleft(Gap(stream=lane.stream, start=start, end=end, cause="vad was restarted"))
                    lane.in_segment, self.backlog = False, self.backlog + 1
                lane.job = None
                self._part(lane)
        self.dispatch_all()

    def dispatch_all(self) -> None:
        for lane in self.lanes.values():
            self._dispatch(lane)

    def _dispatch(self, lane: Lane) -> None:
        if lane.job:
            return
        recap: list[AnyMessage] = []
        if lane.worker is None:
            able = [worker for worker in self.workers if worker.ready and not worker.retiring]
            if not able or not lane.waiting:
                return
            lane.worker = min(able, key=lambda worker: worker.streams)
            lane.worker.streams += 1
            recap = [lane.opening, *lane.journal] if lane.opening else []
        worker = lane.worker
        release = worker.retiring and not lane.in_segment
        messages = [] if release else self._take(lane, one_by_one=worker.retiring)
        if messages or release:
            lane.job = Job(lane.stream, messages, recap, hurried=len(worker.jobs) >= BUSY_JOBS, release=release)
            worker.jobs.append(lane)
            worker.send(lane.job)

    @staticmethod
    def _take(lane: Lane, one_by_one: bool) -> list[AnyMessage]:
        messages: list[AnyMessage] = []
        while lane.waiting and len(messages) < (1 if one_by_one else LARGEST_JOB):
            messages.append(lane.waiting.popleft())
            if isinstance(messages[-1], Close):
                break
        return messages

    @staticmethod
    def _is_news(lane: Lane, message: AnyMessage) -> bool:
        """A new worker opens the stream again, which matters only if the format has changed."""
        if not isinstance(message, Open):
            return True
        before, lane.output = lane.output, message
        return before is None or before.format != message.format

    def _note(self, lane: Lane, inputs: list[AnyMessage], outputs: list[AnyMessage]) -> None:
        for message in inputs:
            if isinstance(message, Open):
                lane.opening = message
            if ends_segment(message):
                lane.journal = []
            elif not is_interim(message):
                lane.journal.append(message)
        if self.slot == "mfcc":
            del lane.journal[:-SAMPLE_RECAP]
        elif self.slot == "vad" and lane.opening and not lane.opening.whole:
            # Its past cannot be replayed to the same effect, and segments begin with its output.
            lane.journal = []
            if inputs:
                lane.taken_s = end_time(inputs[-1], lane.opening.format) or lane.taken_s
            if outputs:
                lane.given_s = end_time(outputs[-1], lane.opening.format) or lane.given_s
                lane.in_segment = isinstance(outputs[-1], Block) and not outputs[-1].last
        else:
            lane.in_segment = bool(lane.journal)

    @staticmethod
    def _part(lane: Lane) -> None:
        if lane.worker:
            lane.worker.streams -= 1
        lane.worker = None
