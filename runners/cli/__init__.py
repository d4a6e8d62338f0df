"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import sys

import typer

from whovox.models.errors import UsageError, WhovoxError
from whovox.runners.cli import background, control, demo, evaluate, gallery, live, monitor, network, recognise, stages
from whovox.runners.process import start_process

app = typer.Typer(
    help="Says who is speaking: a name, unknown, or too little speech.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(gallery.enroll)
app.command()(recognise.identify)
app.command()(recognise.verify)
app.add_typer(gallery.speakers, name="speakers")
app.command()(live.run)
app.command()(live.devices)
app.command()(network.pair)
app.add_typer(network.keys, name="keys")
app.command()(network.serve)
app.command()(network.terminal)
app.command()(control.tap)
app.command()(control.status)
app.command()(control.swap)
app.command()(monitor.monitor)
app.command()(stages.stages)
app.command()(recognise.features)
app.command()(evaluate.evaluate)
app.command()(background.train)
app.command()(background.calibrate)


def main() -> None:
    start_process()
    try:
        app(prog_name="whovox")
    except (WhovoxError, OSError) as error:
        print(f"whovox: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
