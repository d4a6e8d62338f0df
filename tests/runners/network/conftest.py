import shutil

import pytest

from networking import LIGHT, listening
from support import JOHN, LJSPEECH
from whovox import Whovox


@pytest.fixture(scope="session")
def _light(tmp_path_factory):
    folder = tmp_path_factory.mktemp("light")
    (folder / "light.toml").write_text(LIGHT)
    with Whovox(folder / "gallery.db", folder / "light.toml") as vox:
        vox.enroll("ljspeech", LJSPEECH)
        vox.enroll("john", JOHN)
    return folder


@pytest.fixture
def light(_light, home):
    """A quick pipeline's file. The default gallery has the demo's two voices."""
    shutil.copy(_light / "gallery.db", home)
    return _light / "light.toml"


@pytest.fixture
def serve(launch, light):
    """Starts a server named `server`, and returns it once it listens on its `address`."""

    def start(*arguments, bind="tcp://127.0.0.1:0", pipeline=light, **options):
        server = launch(
            "serve", "--bind", bind, "--pipeline", pipeline, "--name=server", "--json", *arguments, **options
        )
        server.address = listening(server)
        return server

    return start
