import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from support import JOHN, LJSPEECH, Launcher, whovox
from whovox.runners.process import ONE_THREAD

os.environ.update(dict.fromkeys(ONE_THREAD, "1"))  # tests run side by side
threadpool_limits(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The speech corpora, format samples and pretrained model that are not part of the repository."""
    if folder := os.environ.get("WHOVOX_SHARED"):
        return Path(folder).absolute()
    pytest.skip("set WHOVOX_SHARED to the folder of test speech")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test sees the user's own gallery or running pipelines."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("WHOVOX_HOME", str(folder))
    # What is derived from a background model is built once for the whole run.
    base = tmp_path_factory.getbasetemp()
    (cache := (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache").mkdir(exist_ok=True)
    (folder / "cache").symlink_to(cache)
    return folder


@pytest.fixture(scope="session")
def _enrolled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("enrolled")
    for name, clip in (("ljspeech", LJSPEECH), ("john", JOHN)):
        whovox("enroll", name, clip, env={"WHOVOX_HOME": str(folder)})
    return folder / "gallery.db"


@pytest.fixture
def gallery(_enrolled, home):
    """The default gallery, with the demo's two voices in it."""
    return Path(shutil.copy(_enrolled, home / "gallery.db"))


@pytest.fixture
def launch(tmp_path):
    """Starts `whovox ...` in the background, and kills what is left when the test ends."""
    launcher = Launcher(tmp_path)
    yield launcher
    launcher.close()


@pytest.fixture
def page():
    """A tab in headless Chromium."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1200, "height": 800})


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("Nothing may skip in CI")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
