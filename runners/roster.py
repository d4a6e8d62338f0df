"""Speakers' models held in memory, so that another process or machine can score without the gallery."""

from collections.abc import Collection, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from whovox import __version__
from whovox.models.arrays import Arrays
from whovox.models.errors import WhovoxError
from whovox.models.gallery import Speaker
from whovox.runners.assembly import Assembly
from whovox.runners.pipeline import Pipeline
from whovox.stages.speakers import Modeller, Speakers


class Member(NamedTuple):
    speaker: Speaker
    models: dict[str, Arrays]  # by scorer's key


class Roster(Speakers):
    """Stands in for a gallery, or for any part of one."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = {member.speaker.name: member for member in members}
        self._shown: frozenset[str] | None = None
        self.show(self.members)

    def show(self, names: Collection[str]) -> None:
        """Let stages see only these speakers."""
        if (shown := frozenset(names)) != self._shown:
            self._shown, self._packed = shown, {}
            self._enrolled = {name: self.members[name].speaker for name in sorted(shown) if name in self.members}

    def enrolled(self) -> dict[str, Speaker]:
        return self._enrolled

    def models(self, scorer: Modeller, speakers: Sequence[Speaker]) -> dict[str, Arrays]:
        return {each.name: model for each in speakers if (model := self.members[each.name].models.get(scorer.key))}


class Portable(NamedTuple):
    """An assembly that can be pickled: as its pipeline, the user's calibration and, if it is to score, all models."""

    assembly: Assembly
    scores: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        members, own = _members(self.assembly) if self.scores else None, self.assembly.context.background.own
        calibration = {path.name: path.read_bytes() for path in own.glob("*") if path.is_file()} if own else {}
        return _arrived, (self.assembly.pipeline, _identity(self.assembly), members, calibration)


def _members(assembly: Assembly) -> list[Member]:
    """Any model that the gallery lacks is built here, and so only once."""
    speakers = assembly.context.speakers
    everyone = list(speakers.enrolled().values())
    models = {scorer.key: speakers.models(scorer, everyone) for scorer in assembly.scorers}
    return [
        Member(each, {key: built[each.name] for key, built in models.items() if each.name in built})
        for each in everyone
    ]


def _identity(assembly: Assembly) -> tuple[str, ...]:
    return __version__, assembly.context.background.fingerprint, *(scorer.key for scorer in assembly.scorers)


def _arrived(
    pipeline: Pipeline, identity: tuple[str, ...], members: list[Member] | None, calibration: dict[str, bytes]
) -> Portable:
    assembly = Assembly(pipeline)
    assembly.context.background.own = None  # not that of whoever runs the worker
    if calibration:
        folder = assembly.context.shared("carried calibration", TemporaryDirectory)  # removed with the assembly
        assembly.context.background.own = Path(folder.name)
        for name, content in calibration.items():
            Path(folder.name, name).write_bytes(content)
    if _identity(assembly) != identity:
        raise WhovoxError("a worker has another version of whovox, of the background model or of a stage's file")
    if members is not None:
        assembly.context.speakers = Roster(members)
    return Portable(assembly, members is not None)
