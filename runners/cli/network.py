"""Commands for terminals and servers on separate machines."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from whovox.models.errors import UsageError, suggest
from whovox.runners.cli import options
from whovox.runners.cli.gallery import report_enrolment
from whovox.runners.cli.live import Printer, Realtime
from whovox.runners.cli.options import GalleryPath, Json, PipelineName, RunningName, Settings
from whovox.runners.cli.output import say, say_json, say_table

if TYPE_CHECKING:
    from whovox.bus.messages import Verdict
    from whovox.runners.network.keys import Right

keys = typer.Typer(help="List or revoke the keys that `pair` has made.", no_args_is_help=True)


def pair(
    name: Annotated[str, Argument(help="What the server will call it.")],
    output: Annotated[Path, Option("--output", "-o", metavar="KEYFILE", help="A new file, to take to that machine.")],
    enroll: Annotated[bool, Option("--enroll", help="Let this terminal enrol speakers too.")] = False,
    worker: Annotated[bool, Option("--worker", help="For `run --only`; it is trusted with the gallery.")] = False,
    pipeline: PipelineName = "default",
    settings: Settings = None,
) -> None:
    """Make a key for a terminal, with the front-end settings of the pipeline that the server runs."""
    from whovox.models.gallery import clean_name
    from whovox.runners.assembly import TERMINAL
    from whovox.runners.network.keys import Keyring
    from whovox.runners.pipeline import Pipeline

    if enroll and worker:
        raise UsageError("a key is for a terminal or for workers: --enroll and --worker do not go together")
    rights: tuple[Right, ...] = ("work",) if worker else ("identify", "enroll") if enroll else ("identify",)
    tables = Pipeline.load(pipeline, settings or ()).tables
    Keyring().pair(clean_name(name), rights, {slot: tables[slot] for slot in TERMINAL}, output)
    say(f"Paired {name}. {output} is a secret: move it to that machine, and keep no copy.")


@keys.command("list")
def list_keys(json: Json = False) -> None:
    """Show who may connect."""
    from whovox.runners.network.keys import Keyring

    grants = sorted(Keyring().grants().items())
    if json:
        for name, grant in grants:
            say_json({"name": name, "rights": grant.rights, "paired": str(grant.paired), "public_key": grant.public})
    else:
        say_table(("name", "rights", "paired"), ((name, ", ".join(each.rights), each.paired) for name, each in grants))


@keys.command()
def revoke(names: list[str]) -> None:
    """Shut keys out, and end their connections."""
    from whovox.models.gallery import clean_name
    from whovox.runners.network.keys import Keyring

    Keyring().revoke(*map(clean_name, names))
    say(f"Revoked {', '.join(names)}")


def serve(
    bind: Annotated[str, Option(metavar="URL", help="tcp://0.0.0.0:7600 takes terminals from any machine.")],
    name: RunningName = None,
    gallery: GalleryPath = None,
    pipeline: PipelineName = "default",
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Name the speakers that paired terminals hear."""
    from msgspec.structs import replace

    from whovox.runners.network import server
    from whovox.runners.network.keys import checked

    printer = Printer(json=False, with_source=True)

    def report(terminal: str, verdict: "Verdict") -> None:
        if json:
            say_json({"terminal": terminal, **verdict.as_dict()})
        else:
            printer(replace(verdict, source=terminal))

    with options.session(gallery, pipeline, settings) as vox:
        options.warn_if_empty(vox)
    server.serve(vox.assembly, checked(bind), name, report)


def terminal(
    source: Annotated[str, Argument(help="`mic`, or any other source that `run` takes.")],
    server: Annotated[str, Option(metavar="URL", help="The server, as tcp://HOST:PORT.")],
    key: Annotated[Path, Option(metavar="KEYFILE", help="From `whovox pair` on the server.")],
    enroll: Annotated[str | None, Option(metavar="NAME", help="Enrol the voice, rather than name it.")] = None,
    hold: Annotated[float, Option(metavar="SECONDS", min=1, help="Speech to keep through an outage.")] = 1200,
    realtime: Realtime = False,
    name: RunningName = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Send a source's features to a server, and print its verdicts."""
    from whovox.models.gallery import clean_name
    from whovox.runners.network.keys import KeyFile, checked
    from whovox.runners.network.terminal import enrol, identify, plan_for

    key_file = KeyFile.read(key, "identify" if enroll is None else "enroll")
    plan = plan_for(key_file, source, realtime, settings or ())
    if enroll is not None:
        report_enrolment(result := enrol(plan, checked(server), key_file, clean_name(enroll)), json)
        raise typer.Exit(bool(result.errors))
    serves = bool(plan.capture and plan.capture.serves)
    identify(plan, name, checked(server), key_file, hold, printer := Printer(json, with_source=serves))
    raise typer.Exit(printer.failed and not serves)


def slots_here(only: str | None, source: str | None, key: Path | None) -> tuple[str, ...]:
    """The slots that `run --only` names. The host with the source is the hub, and every other needs a key."""
    from whovox.stages.registry import SLOTS

    slots = tuple(dict.fromkeys(slot.strip() for slot in only.split(","))) if only is not None else ()
    for slot in slots:
        if slot not in SLOTS:
            raise UsageError(f"there is no slot {slot!r}{suggest(slot, SLOTS)}")
    is_hub = not slots or "capture" in slots
    if is_hub and key:
        raise UsageError("--key is for a host whose --only leaves capture to another")
    if is_hub and source is None:
        raise UsageError("give a SOURCE: a file, `mic`, `-`, rtp://:PORT or wyoming://:PORT")
    if not is_hub and (source is not None or not key):
        raise UsageError("a host without capture takes no SOURCE, and needs a --key from `whovox pair NAME --worker`")
    return slots


def lend_workers(slots: tuple[str, ...], key: Path, pipeline: str, settings: list[str] | None) -> None:
    from whovox.runners.network import outpost
    from whovox.runners.network.keys import KeyFile
    from whovox.runners.pipeline import Pipeline

    outpost.lend(Pipeline.load(pipeline, settings or ()), slots, KeyFile.read(key, "work"))
