"""Finds stages by name: built in, from an entry point, or `path/to/file.py:Class`."""

import importlib.util
import pkgutil
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from whovox.bus import recording
from whovox.models.errors import UsageError, explain, suggest

# Each slot's default comes first. Modules are imported only when their stage is picked.
BUILT_IN = {
    "capture": {
        "file": "sources.files:Files",
        "mic": "sources.microphone:Microphone",
        "pipe": "sources.pipe:Pipe",
        "rtp": "sources.rtp:Rtp",
        "wyoming": "sources.wyoming:Wyoming",
        "recorded": "sources.recorded:Recorded",
    },
    "mfcc": {"wide": "mfcc:Wide", "etsi": "mfcc:Etsi"},
    "vad": {"percentile": "vad:Percentile"},
    "quantize": {"transform": "quantize:Transform", "split-vq": "quantize:SplitVq", "none": "quantize:Unquantized"},
    "identify": {
        "emd": "emd:Emd",
        "vq": "baselines:Vq",
        "gmm": "baselines:SpeakerGmm",
        "neural": "neural:Neural",
    },
    "adapt": {
        "tdbu-tth": "adapt:TdbuTth",
        "tdbu": "adapt:Tdbu",
        "cohort": "adapt:Cohort",
        "ubm": "adapt:Ubm",
        "none": "scoring:Unadapted",
    },
    "decide": {
        "calibrated": "decide:Calibrated",
        "nbest": "decide:NBest",
        "threshold": "decide:Threshold",
    },
}
SLOTS = tuple(BUILT_IN)


def plugins(slot: str) -> dict[str, str]:
    """Stages that installed packages offer in the entry point group `whovox.SLOT`."""
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=f"whovox.{slot}")}


def source_for(location: str) -> str:
    """The capture stage that a source such as `call.wav`, `mic` or `rtp://:5004` asks for."""
    if is_pipe(location):
        return "pipe"
    if is_microphone(location):
        return "mic"
    scheme, separator, _ = location.partition("://")
    if separator and not Path(location).exists():
        return scheme
    return "recorded" if recording.is_recording(Path(location)) else "file"


def is_microphone(location: str) -> bool:
    return location.partition(":")[0] == "mic"


def is_pipe(location: str) -> bool:
    return location == "-" or Path(location).is_fifo()


def is_file_stage(use: str) -> bool:
    return use.rpartition(":")[0].endswith(".py")


def find(slot: str, use: str) -> Any:
    if use in BUILT_IN[slot]:
        return pkgutil.resolve_name(f"whovox.stages.{BUILT_IN[slot][use]}")
    if not is_file_stage(use) and use not in plugins(slot):
        raise UsageError(f"{slot} has no stage {use!r}{suggest(use, [*BUILT_IN[slot], *plugins(slot)])}")
    try:
        if is_file_stage(use):
            path, _, name = use.rpartition(":")
            return getattr(_import_file(Path(path), Path(path).read_bytes()), name)
        return pkgutil.resolve_name(plugins(slot)[use])
    except Exception as error:
        raise UsageError(f"{slot} stage {use} cannot be loaded: {explain(error)}") from error


@cache
def _import_file(path: Path, source: bytes) -> ModuleType:
    """Keyed by the source too, so that a stage can be edited and swapped in again."""
    module = ModuleType(f"stage_file_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(importlib.util.decode_source(source), path, "exec", dont_inherit=True), module.__dict__)
    return module
