"""The harness for stage authors, and the examples that use it."""

import shutil
import subprocess
import sys

import pytest

from support import CONVERSATION, RATE, REPOSITORY, samples_of, wait_for, whovox_json, write
from whovox.testing import Harness

EXAMPLES = REPOSITORY / "examples"
BROKEN = """
from msgspec.structs import replace
from whovox.stages.base import Stage
from whovox.stages.decide import Decider, naming

class Remembers(Decider):
    seen = 0
    def decide(self, ranking, verdict):
        self.seen += 1
        return naming(verdict, verdict.candidates[0], self.seen > 1)

class NormalisesBlocks(Stage):
    takes, gives = ("segments",), "segments"
    def process(self, block):
        yield replace(block, data=block.data - block.data.mean(axis=0) if len(block.data) else block.data)
"""


def test_the_short_stage_keeps_the_contract_and_tells_the_voices_apart():
    assert len((EXAMPLES / "mean_voice.py").read_text().splitlines()) <= 20
    with Harness("identify", f"{EXAMPLES}/mean_voice.py:MeanVoice") as harness:
        verdicts = harness.check()
    assert [verdict.candidates[0].speaker for verdict in verdicts[:2]] == ["ljspeech", "john"]
    assert all(verdict.confidence is None for verdict in verdicts)


@pytest.mark.parametrize(
    ("slot", "stage", "fault"),
    [("decide", "Remembers", "an earlier segment"), ("quantize", "NormalisesBlocks", "cut into blocks")],
)
def test_the_harness_finds_a_broken_contract(tmp_path, slot, stage, fault):
    (tmp_path / "broken.py").write_text(BROKEN)
    with Harness(slot, f"{tmp_path}/broken.py:{stage}") as harness, pytest.raises(AssertionError, match=fault):
        harness.check()


def test_an_installed_plugin_is_listed_and_runs(gallery, tmp_path):
    source, site = shutil.copytree(EXAMPLES / "plugin", tmp_path / "plugin"), tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--target", site, source]
    subprocess.run(install, check=True)
    env = {"PYTHONPATH": str(site)}
    [margin] = [each for each in whovox_json("stages", "decide", env=env) if each["stage"] == "margin"]
    assert "lead" in [option["name"] for option in margin["options"]]
    for lead, named in ((0.1, "ljspeech"), (1000, None)):
        settings = ("--set", "decide.use=margin", "--set", f"decide.lead={lead}")
        assert whovox_json("run", CONVERSATION, *settings, env=env)[0]["speaker"] == named


def test_the_tap_reader_needs_nothing_of_whovox(gallery, home, launch, tmp_path):
    assert "import whovox" not in (EXAMPLES / "tap_reader.py").read_text()
    launch("run", write(tmp_path / "clip.wav", samples_of(CONVERSATION)[: 6 * RATE]), "--realtime")
    wait_for((connection := home / "run" / "default.json").exists)
    reader = launch(connection, "decide", program=(sys.executable, EXAMPLES / "tap_reader.py"))
    assert reader.wait() == 0
    *_, verdict, close = reader.out.splitlines()
    assert verdict.endswith(" ljspeech") and close.startswith("close")
