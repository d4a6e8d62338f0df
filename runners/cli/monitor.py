"""The `monitor` command."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from whovox.runners.cli.options import RunningName, Wait
from whovox.runners.cli.output import say


def monitor(
    name: RunningName = None,
    port: Annotated[int, Option(min=0, max=65535, help="A loopback port; any free one by default.")] = 0,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    wait: Wait = False,
) -> None:
    """Watch a running pipeline in a browser, until it ends."""
    import threading
    import webbrowser

    from whovox.bus import taps
    from whovox.runners import running
    from whovox.runners.monitor.server import Monitor

    pipeline = running.find(name, wait)
    with Monitor(pipeline, port) as server, suppress(KeyboardInterrupt):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        say(server.url)
        if browser:
            # Other users can read a browser's command line, so it is given a private file that leads on.
            door = Path(pipeline.folder) / f"monitor-{server.server_port}.html"
            door.write_text(f'<meta http-equiv="refresh" content="0; url={server.url}">')
            threading.Thread(target=webbrowser.open, args=(door.as_uri(),), daemon=True).start()
        for _ in taps.listen(pipeline.taps, {}):
            pass
