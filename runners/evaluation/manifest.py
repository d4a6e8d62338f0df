"""A table with a row for each clip, as CSV, TSV or a spreadsheet."""

import csv
import datetime
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import charset_normalizer

from whovox.models.errors import WhovoxError
from whovox.models.gallery import clean_name
from whovox.runners.evaluation.protocol import Clip, Entry

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
HEADER_WITHIN = 30  # rows
COLUMNS = {
    "speaker": "speaker speakerid speakername spk spkid clientid person talker",
    "path": "path file filename filepath audio audiofile audiopath audiofilepath wav wavpath",
    "role": "role split set subset use",
    "recording": "recording recordingid session sessionid chapter chapterid",
    "start": "start starts starttime startsec startseconds begin",
    "end": "end ends endtime endsec endseconds stop",
    "channel": "channel",
}
ROLES = {"enrol": True, "train": True, "gallery": True, "test": False, "probe": False, "eval": False, "trial": False}

_FIELDS = {heading: field for field, headings in COLUMNS.items() for heading in headings.split()}
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d\d?)?)(?:\s*s)?")

Rows = Sequence[Sequence[str]]


def read_text(path: Path) -> str:
    found = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if found is None or "\0" in str(found):
        raise WhovoxError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
    return str(found)


def locate(written: str, roots: Sequence[Path]) -> str:
    """The file that a list means, which Windows or macOS may have spelt in its own way."""
    slashed = written.replace("\\", "/")
    spellings = [written, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD", "NFKC"))]
    paths = (root / spelling for root in roots for spelling in spellings)
    return str(next(filter(Path.is_file, paths), roots[0] / written))


def read(path: Path, root: Path) -> list[Entry]:
    for rows in _tables(path):
        for at, row in enumerate(rows[:HEADER_WITHIN]):
            if {"speaker", "path"} <= set(_fields(row)):
                return _entries(path, root, rows, at)
    raise WhovoxError(
        f"{path} is neither a manifest, which needs a header row with the columns `speaker` and `path`, "
        "nor a trial list, whose lines are `1|0 FILE FILE`"
    )


def _tables(path: Path) -> Iterator[Rows]:
    """Each way to read the file; the right one has the header."""
    if path.suffix.lower() in SPREADSHEETS:
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            with CalamineWorkbook.from_path(path) as book:
                sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
                tables = [sheet.to_python(skip_empty_area=False) for sheet in sheets]
        except CalamineError as error:
            raise WhovoxError(f"{path} cannot be read as a spreadsheet: {error}") from error
        yield from ([[_cell(value) for value in row] for row in table] for table in tables)
        return
    text = read_text(path)
    for delimiter in ",\t;|":
        try:
            yield list(csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise WhovoxError(f"{path} cannot be read as a table, perhaps for an unclosed quote: {error}") from error


def _cell(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _fields(row: Sequence[str]) -> list[str | None]:
    return [_FIELDS.get(re.sub(r"[\W_]", "", cell.casefold())) for cell in row]


def _entries(path: Path, root: Path, rows: Rows, header: int) -> list[Entry]:
    fields, entries = _fields(rows[header]), []
    for field in COLUMNS:
        if len(same := [cell for cell, each in zip(rows[header], fields, strict=True) if each == field]) > 1:
            raise WhovoxError(f"{path} has the columns {same[0]!r} and {same[1]!r} for the {field}: rename one")
    spellings: dict[str, Entry] = {}
    for number, row in enumerate(rows[header + 1 :], header + 2):
        origin, filled = f"{path.name}, row {number}", "".join(row).strip()
        if not filled or _fields(row) == fields or (filled.startswith("#") and not "".join(row[1:])):
            continue
        try:
            if "".join(row[len(fields) :]).strip():
                raise WhovoxError("it has more cells than the header; a cell with the separator in it needs quotes")
            entry = _entry({f: cell.strip() for f, cell in zip(fields, row, strict=False) if f}, root, origin)
            if (
                first := spellings.setdefault(" ".join(entry.speaker.casefold().split()), entry)
            ).speaker != entry.speaker:
                raise WhovoxError(f"is {entry.speaker!r} {first.speaker!r} ({first.clip.origin})? Spell them alike")
        except WhovoxError as error:
            raise WhovoxError(f"{origin}: {error}") from error
        entries.append(entry)
    if not entries:
        raise WhovoxError(f"{path} has no rows below its header")
    return entries


def _entry(cells: dict[str, str], root: Path, origin: str) -> Entry:
    for field in ("speaker", "path"):
        if not cells.get(field):
            raise WhovoxError(f"it has no {field}")
    role, channel = cells.get("role", ""), cells.get("channel", "")
    enrols = next((enrols for word, enrols in ROLES.items() if role.casefold().startswith(word)), None)
    if role and enrols is None:
        raise WhovoxError(f"the role {role!r} is neither `enroll` nor `test`")
    if channel and not re.fullmatch(r"[0-9]+([.,]0*)?", channel):
        raise WhovoxError(f"the channel {channel!r} is not a number from 0")
    start, end = (_seconds(cells.get(field, "")) for field in ("start", "end"))
    number = int(re.split("[.,]", channel)[0]) if channel else None
    clip = Clip(locate(cells["path"].strip('"'), [root]), start or 0.0, end, number, origin)
    return Entry(clean_name(cells["speaker"]), clip, cells.get("recording") or clip.path, enrols)


def _seconds(text: str) -> float | None:
    if not text:
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise WhovoxError(
            f"{text!r} may be {text.replace(',', '.')} s or {text.replace(',', '')} s: write one of those"
        )
    if not (found := _TIME.fullmatch(text)):
        raise WhovoxError(f"{text!r} is not a time: write seconds, as in 83.5, or 0:01:23.5")
    hours, minutes, seconds = (float(part.replace(",", ".")) for part in found.groups("0"))
    return 3600 * hours + 60 * minutes + seconds
