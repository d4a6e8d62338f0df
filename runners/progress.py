"""Progress bars on standard error, for work that turns out to take a while."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Never, TypeVar

from tqdm import tqdm

from whovox.bus.messages import AnyMessage, Format, Open, end_time

T = TypeVar("T")

QUIET_S = 2  # quicker work shows no bar
LONG_AUDIO_S = 300


def bar(description: str, total: float | None, unit: str = "") -> "tqdm[Never]":
    """In a log, where a bar cannot redraw itself, it is written seldom."""
    interval = 0.2 if sys.stderr.isatty() else 5
    return tqdm(desc=description, total=total, unit=unit, delay=QUIET_S, mininterval=interval, leave=False)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    with bar(description, total or getattr(items, "__len__", lambda: None)()) as progress:
        for item in items:
            yield item
            progress.update()


class AudioProgress:
    """A bar over the time in a recording. Only a long one is asked for its duration, which takes a while."""

    def __init__(self, duration: Callable[[], float | None]) -> None:
        self._duration = duration
        self._format: Format | None = None
        self._bar: tqdm[Never] | None = None

    def see(self, message: AnyMessage) -> None:
        if isinstance(message, Open):
            self._format = None if message.live else message.format
        elif self._format and (reached := int(end_time(message, self._format) or 0)) > LONG_AUDIO_S:
            if self._bar is None:
                self._bar = bar("Listening", int(self._duration() or 0), unit=" s")
            self._bar.update(max(0, reached - self._bar.n))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def track_audio(messages: Iterable[AnyMessage], duration: Callable[[], float | None]) -> Iterator[AnyMessage]:
    with closing(AudioProgress(duration)) as progress:
        for message in messages:
            progress.see(message)
            yield message
