"""Final verdicts written to a file as they come: as RTTM for diarization tools, or as CSV for spreadsheets."""

import csv
import re
from pathlib import Path, PurePath
from urllib.parse import quote

from whovox.bus.messages import Verdict
from whovox.runners.spreadsheet import cell

STRANGER = "unknown"
# Readers split RTTM at white space, and pandas also obeys quotes and takes some words for missing values.
_UNSAFE = re.compile(
    rf"""[\s%"<\x00-\x1f]|^(?=(?:{STRANGER}|N/?A|n/a|NULL|null|None|-?NaN|-?nan|-?1\.#(?:IND|QNAN)|#N/?A)$)."""
)


class Rttm:
    def __init__(self, path: Path) -> None:
        self._file = path.open("w", encoding="utf-8", buffering=1)

    def write(self, verdict: Verdict) -> None:
        if verdict.final and verdict.status in ("identified", "unknown"):
            recording = verdict.source if "://" in verdict.source else PurePath(verdict.source).stem
            span = f"{verdict.channel + 1} {verdict.start:.3f} {verdict.end - verdict.start:.3f}"
            speaker = _word(verdict.speaker) if verdict.speaker else STRANGER
            confidence = "<NA>" if verdict.confidence is None or not verdict.speaker else f"{verdict.confidence:.4f}"
            print(f"SPEAKER {_word(recording)} {span} <NA> <NA> {speaker} {confidence} <NA>", file=self._file)

    def close(self) -> None:
        self._file.close()


def _word(text: str) -> str:
    """Percent-encoded only where it has to be, so `urllib.parse.unquote` gives the text back."""
    return _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}" if found[0].isascii() else quote(found[0]), text)


class Csv:
    COLUMNS = ("source", "channel", "start", "end", "status", "speaker", "confidence", "speech_s", "error")

    def __init__(self, path: Path) -> None:
        self._file = path.open("w", encoding="utf-8-sig", newline="", buffering=1)  # Excel needs the mark for accents
        self._writer = csv.writer(self._file)
        self._writer.writerow(self.COLUMNS)

    def write(self, verdict: Verdict) -> None:
        if verdict.final:
            self._writer.writerow(cell(getattr(verdict, column)) for column in self.COLUMNS)

    def close(self) -> None:
        self._file.close()
