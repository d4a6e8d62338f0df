"""The stage contract."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import msgspec
from msgspec.structs import replace

from whovox.bus.messages import AnyMessage, Format, Kind, Open
from whovox.models.background import Background
from whovox.models.calibration import Calibration

if TYPE_CHECKING:
    from whovox.stages.speakers import Speakers

T = TypeVar("T")


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every stage's `Config`."""


def option(description: str, **limits: Any) -> msgspec.Meta:
    """Describes an option for `whovox stages`, and bounds it: `Annotated[int, option("how many", ge=1)]`."""
    return msgspec.Meta(description=description, **limits)


@dataclass
class Context:
    """What the stages of one process have in common."""

    background: Background
    speakers: "Speakers"
    _loaded: dict[object, Any] = field(default_factory=dict)

    def shared(self, key: object, load: Callable[[], T]) -> T:
        """Load something once, for every stream."""
        if key not in self._loaded:
            self._loaded[key] = load()
        loaded: T = self._loaded[key]
        return loaded

    def calibration(self, scorers: tuple[str, ...], quantizer: str) -> Calibration | None:
        return self.shared(("calibration", scorers, quantizer), lambda: self.background.calibration(scorers, quantizer))


class Stage:
    """Serves one stream. It is given only the messages that carry its input; the runner forwards the rest.

    After `vad`, a stage must keep nothing from one segment to the next: that is what lets a runner replay a
    segment after a fault, or hand the stream to another process.
    """

    class Config(Options, frozen=True):
        pass

    takes: ClassVar[tuple[Kind, ...]]
    gives: ClassVar[Kind]
    hurried = False  # set by the runner while interim results would only be dropped

    def __init__(self, config: Any, opening: Open, context: Context) -> None:
        self.config = config
        self.opening = opening
        self.context = context
        self.format = opening.format
        self.output: Format = replace(opening.format, kind=self.gives)
        self.setup()

    def setup(self) -> None:
        """Start the stream's state, change `output` if need be, and raise UsageError if `format` does not fit.

        This also runs merely to check a pipeline, so it loads nothing heavy.
        """

    def prepare(self) -> None:
        """Load models ahead of the first audio."""

    def process(self, message: Any) -> Iterable[AnyMessage]:
        raise NotImplementedError

    def flush(self) -> Iterable[AnyMessage]:
        """Give up whatever is held: the stream has ended, or its open segment has been cut short."""
        return ()
