"""`whovox run` and the commands that look into it, on real processes."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest

from support import (
    CONVERSATION,
    JOHN,
    RATE,
    REPOSITORY,
    TURNS,
    finals,
    samples_of,
    turn,
    wait_for,
    whovox,
    whovox_json,
    write,
)
from whovox import Whovox

SLOTS = ["capture", "mfcc", "vad", "quantize", "identify", "adapt", "decide"]
FAULTY = """
import time
from pathlib import Path
from whovox.stages.base import Stage

class Passes(Stage):
    takes, gives = ("rankings",), "rankings"
    def process(self, ranking):
        yield ranking

class Raises(Passes):
    def process(self, ranking):
        raise KeyError("no such weight")

class NeverStarts(Passes):
    def prepare(self):
        raise RuntimeError("the model is missing")

class Stalls(Passes):
    def process(self, ranking):
        while not Path(__file__).with_name("go").exists():
            time.sleep(0.01)
        yield ranking
"""

pytestmark = pytest.mark.usefixtures("gallery")


@pytest.fixture
def faulty(tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY)
    return tmp_path / "faulty.py"


def undisturbed(path):
    return [verdict.as_dict() for verdict in Whovox().run(str(path))]


def status():
    return {process["slot"]: process for process in whovox_json("status", status=None)}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_demo_names_both_voices_and_not_the_stranger():
    verdicts = whovox_json("demo")
    assert [verdict["speaker"] for verdict in verdicts] == [speaker for speaker, _, _ in TURNS]
    np.testing.assert_allclose([(v["start"], v["end"]) for v in verdicts], [span[1:] for span in TURNS], atol=0.5)


def test_seven_processes_and_one_agree():
    assert (
        whovox_json("run", CONVERSATION)
        == whovox_json("run", CONVERSATION, "--in-process")
        == undisturbed(CONVERSATION)
    )


@pytest.mark.parametrize("mode", [[], ["--in-process"]], ids=["processes", "in-process"])
def test_ctrl_c_flushes_the_open_segment(launch, mode):
    run = launch("run", JOHN, "--realtime", "--json", *mode, start_new_session=True)
    wait_for(lambda: any(verdict["end"] > 2 for verdict in run.records))
    workers = psutil.Process(run.pid).children()
    os.killpg(run.pid, signal.SIGINT)
    assert run.wait() == 0
    assert not run.records[0]["final"]
    assert (run.records[-1]["final"], run.records[-1]["speaker"]) == (True, "john")
    assert run.records[-1]["end"] < 15
    assert all(is_gone(worker.pid) for worker in workers)


def test_status_shows_seven_private_processes_that_die_with_the_runner(launch, home):
    run = launch("run", JOHN, "--realtime", "--json")
    wait_for(lambda: run.records)
    processes = wait_for(lambda: (now := status())["mfcc"]["throughput"] and now)
    assert list(processes) == SLOTS
    assert {process["pid"] for process in processes.values()} == {
        each.pid for each in psutil.Process(run.pid).children()
    }
    connection = home / "run" / "default.json"
    folder = Path(json.loads(connection.read_text())["folder"])
    assert connection.stat().st_mode & 0o077 == folder.stat().st_mode & 0o077 == 0
    assert "running already" in whovox("run", JOHN, "--name", "default", status=1).stderr
    run.kill()
    wait_for(lambda: all(is_gone(process["pid"]) for process in processes.values()))
    assert "no pipeline is running" in whovox("status", status=1).stderr


def test_killing_a_runner_as_it_starts_leaves_nothing(launch):
    run = launch("run", JOHN, "--realtime")
    workers = wait_for(psutil.Process(run.pid).children)
    run.kill()
    wait_for(lambda: all(is_gone(worker.pid) for worker in workers))


@pytest.mark.parametrize(
    ("stage", "mode", "cause"),
    [
        ("Raises", [], "KeyError: 'no such weight'"),
        ("Raises", ["--in-process"], "KeyError: 'no such weight'"),
        ("NeverStarts", [], "RuntimeError: the model is missing"),
        ("NeverStarts", ["--in-process"], "RuntimeError: the model is missing"),
    ],
)
def test_a_stage_that_fails_is_named_with_its_error(faulty, stage, mode, cause):
    done = whovox("run", CONVERSATION, "--set", f"adapt.use={faulty}:{stage}", *mode, status=1)
    assert f"adapt ({faulty}:{stage}) failed: {cause}" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_stalled_stage_holds_the_source_back_and_nothing_is_lost(launch, faulty, tmp_path):
    long = write(tmp_path / "long.wav", np.tile(samples_of(CONVERSATION), 40))
    run = launch("run", long, "--json", "--set", f"adapt.use={faulty}:Stalls")

    def held_back():
        before, after = status(), status()
        return (
            before.get("adapt", {}).get("backlog", 0) > 50
            and before["capture"]["messages"] == after["capture"]["messages"]
            and after
        )

    assert wait_for(held_back)["capture"]["streams"] == 1
    (tmp_path / "go").touch()
    assert run.wait() == 0
    assert len(run.records) >= 40 * len(TURNS) and run.records[-1]["end"] > 39 * 32


def test_taps_show_and_record_what_run_can_replay(launch, tmp_path):
    clip = write(tmp_path / "clip.wav", samples_of(CONVERSATION)[: 12 * RATE])
    readable, as_json = launch("tap", "vad", "--wait"), launch("tap", "vad", "--wait", "--json")
    recorder = launch("tap", "quantize", "--wait", "--record", tmp_path / "link.tap")
    verdicts = finals(whovox_json("run", clip, "--realtime"))
    assert [tap.wait() for tap in (readable, as_json, recorder)] == [0, 0, 0]
    assert readable.out.count("end of segment") == len(verdicts) == 2
    assert "missed 0" in readable.err
    assert [message["seq"] for message in as_json.records] == list(range(len(as_json.records)))
    assert whovox_json("run", tmp_path / "link.tap") == verdicts == undisturbed(clip)
    assert "does not fit" in whovox("run", tmp_path / "link.tap", "--pipeline", "paper-emd", status=2).stderr


def test_swaps_lose_no_segment_and_restart_nothing_else(launch, faulty, tmp_path):
    long = write(tmp_path / "long.wav", np.tile(np.concatenate([turn(1)[: 2 * RATE], np.zeros(RATE)]), 100))
    run = launch("run", long, "--realtime", "--json")
    wait_for(lambda: run.records)
    before = status()
    assert "the model is missing" in whovox("swap", "adapt", f"{faulty}:NeverStarts", status=1).stderr
    assert "does not fit" in whovox("swap", "quantize", "split-vq", status=1).stderr
    swapped = {"mfcc": "wide", "quantize": "none", "identify": f"{REPOSITORY}/examples/mean_voice.py:MeanVoice"}
    for slot, stage in swapped.items():
        whovox("swap", slot, stage)
    after, seen = status(), len(finals(run.records))
    wait_for(lambda: len(finals(run.records)) > seen + 1)
    verdicts = finals(run.records)
    assert [slot for slot in SLOTS if after[slot]["pid"] != before[slot]["pid"]] == list(swapped)
    assert after["quantize"]["stage"] == "none"
    spans = [(verdict["start"], verdict["end"]) for verdict in verdicts]
    assert spans == [(verdict["start"], verdict["end"]) for verdict in undisturbed(long)][: len(spans)]
    assert verdicts[0]["confidence"] is not None and verdicts[-1]["confidence"] is None
