"""Pipelines: TOML files that fill the slots, and the settings that change them."""

import codecs
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from whovox.models.errors import UsageError, suggest
from whovox.stages import registry
from whovox.stages.base import Stage
from whovox.stages.registry import SLOTS

BUILT_IN = Path(__file__).parent / "pipelines"
_TOP_KEYS = (*SLOTS, "background", "extends", "hub")

Table = dict[str, Any]
Settings = Mapping[str, Any] | Iterable[str]


class Filled(NamedTuple):
    """A slot with its stage and that stage's checked options."""

    slot: str
    use: str
    stage: Any
    config: Any

    def __str__(self) -> str:
        return f"{self.slot} ({self.use})"


class Placement(msgspec.Struct, frozen=True):
    """The keys of a slot's table that say where it runs, rather than how."""

    host: str | tuple[str, ...] = ()  # the names of keys; none means the host that has the source
    replicas: Annotated[int, msgspec.Meta(ge=1, le=64)] = 1  # processes on each host that runs it

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(filter(None, self.host.split(","))) if isinstance(self.host, str) else self.host


class Pipeline(msgspec.Struct, frozen=True, dict=True):
    """Plain data, so that it can be handed to another process."""

    name: str
    tables: dict[str, Table]
    background: str | None = None
    hub: str | None = None  # where other hosts' workers reach this pipeline
    places: dict[str, Table] = {}

    @staticmethod
    def load(name: str | Path = "default", settings: Settings = ()) -> "Pipeline":
        """A built-in pipeline or a file, changed by settings: `["identify.use=vq"]` or `{"identify.use": "vq"}`."""
        pipeline = _read(str(name), Path.cwd(), ()).changed(settings)
        for slot in SLOTS[1:]:
            pipeline.filled(slot)
            pipeline.placement(slot)
        return pipeline

    def changed(self, settings: Settings) -> "Pipeline":
        document: Table = {}
        for key, value in settings.items() if isinstance(settings, Mapping) else map(_parse_setting, settings):
            slot, dot, option = key.partition(".")
            if dot and isinstance(document.setdefault(slot, {}), dict):
                document[slot][option] = value
            else:
                document[key] = value
        return self._merged(document, Path.cwd())

    def filled(self, slot: str, use: str | None = None) -> Filled:
        options = dict(self.tables[slot])
        chosen = options.pop("use", None)
        if not (use := use or chosen):
            raise UsageError(f"the pipeline {self.name} leaves {slot} empty: set {slot}.use")
        if (slot, use) not in self._filled:
            stage = registry.find(slot, use)
            if slot != "capture" and not (isinstance(stage, type) and issubclass(stage, Stage)):
                raise UsageError(f"{slot} stage {use} is not a subclass of whovox.stages.base.Stage")
            self._filled[slot, use] = Filled(slot, use, stage, _configure(slot, use, stage.Config, options))
        return self._filled[slot, use]

    def placement(self, slot: str) -> Placement:
        try:
            return msgspec.convert(self.places.get(slot, {}), Placement, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(f"{slot} cannot be placed so: {error}") from error

    def source_use(self, location: str) -> str:
        return str(self.tables["capture"].get("use") or registry.source_for(location))

    @property
    def rate(self) -> int:
        return int(getattr(self.filled("mfcc").config, "rate", 16_000))

    @cached_property
    def _filled(self) -> dict[tuple[str, str], Filled]:
        return {}

    def _merged(self, document: Table, folder: Path) -> "Pipeline":
        tables, background, hub, places = dict(self.tables), self.background, self.hub, dict(self.places)
        for key, value in document.items():
            if key == "background":
                background = str(_relative(folder, str(value)))
            elif key == "hub":
                hub = str(value)
            elif key not in SLOTS and not isinstance(value, dict) and not suggest(key, _TOP_KEYS).endswith("?"):
                raise UsageError(f"{key} needs a slot: put it under [SLOT] in a file, or write SLOT.{key}")
            elif key not in SLOTS:
                raise UsageError(f"there is no slot {key!r}{suggest(key, _TOP_KEYS)}")
            elif not isinstance(value, dict):
                raise UsageError(f"{key} needs an option: {key}.use picks its stage")
            else:
                placing = () if key == "capture" else Placement.__struct_fields__
                places[key] = places.get(key, {}) | {name: value[name] for name in placing if name in value}
                options = {name: option for name, option in value.items() if name not in placing}
                tables[key] = _merged_table(key, tables[key], options, folder)
        return Pipeline(self.name, tables, background, hub, places)


def _read(name: str, folder: Path, extended_by: tuple[Path, ...]) -> Pipeline:
    built_in = {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}
    path = built_in.get(name) or _relative(folder, name)
    if not path.is_file():
        raise UsageError(f"there is no pipeline or file {name!r}{suggest(name, built_in)}")
    if path in extended_by:
        raise UsageError(f"{name} extends itself")
    raw = path.read_bytes()
    try:
        # Windows editors and shells write a byte order mark, and some write UTF-16.
        document = _parse(raw.decode("utf-16" if raw.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"))
        if (parent := document.pop("extends", path != built_in["default"] and "default")) is False:
            base = Pipeline(name, {slot: {} for slot in SLOTS})
        else:
            base = _read(str(parent), path.parent, (*extended_by, path))
        return msgspec.structs.replace(base, name=path.stem)._merged(document, path.parent)
    except UnicodeError as error:
        raise UsageError(f"{name} is not UTF-8 text, as TOML must be: save it as UTF-8") from error
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from error


def _parse(text: str) -> Table:
    """A faulty line is shown with escapes, as the fault is often a curly quote or a space that is not one."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        found = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(found[1]) - 1 if found else -1]
        raise UsageError(f"it is not TOML: {error}: {line.strip()[:80]!a}") from error


def _merged_table(slot: str, base: Table, changes: Table, folder: Path) -> Table:
    """A new stage keeps those of the slot's options that it has too."""
    if "use" in changes:
        use = changes["use"] = str(changes["use"])
        if registry.is_file_stage(use):
            use = changes["use"] = str(_relative(folder, use))
        if base and base.get("use") != use:
            known = getattr(getattr(registry.find(slot, use), "Config", None), "__struct_fields__", ())
            base = {name: value for name, value in base.items() if name in known}
    return base | changes


def _relative(folder: Path, path: str) -> Path:
    return (folder / Path(path).expanduser()).resolve()


def _parse_setting(setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise UsageError(f"a setting looks like SLOT.OPTION=VALUE, not {setting!r}")
    return key.strip(), value.strip()


def _configure(slot: str, use: str, config: Any, options: Table) -> Any:
    fields = {field.name: field.type for field in msgspec.structs.fields(config)}
    for name, value in options.items():
        if name not in fields:
            raise UsageError(f"{slot} stage {use} has no option {name!r}{suggest(name, [*fields, 'use', 'replicas'])}")
        if isinstance(value, Path):
            options[name] = str(value)
        elif isinstance(value, str) and fields[name] is not str:
            with suppress(tomllib.TOMLDecodeError, msgspec.ValidationError):  # a list, typed on the command line
                options[name] = msgspec.convert(tomllib.loads(f"value = {value}")["value"], fields[name])
    try:
        return msgspec.convert(options, config, strict=False)
    except msgspec.ValidationError as error:
        if not (found := re.fullmatch(r"(.*) - at `\$\.(\w+).*`", str(error))):
            raise UsageError(f"{slot} stage {use}: {error}") from error
        value, kind = options[found[2]], msgspec.inspect.type_info(fields[found[2]])
        choices = [*map(str, getattr(getattr(kind, "type", kind), "values", ()))]
        why = suggest(str(value), choices) or f": {found[1]}"
        raise UsageError(f"{slot}.{found[2]} cannot be {value!r}{why}") from error
