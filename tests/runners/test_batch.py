import json
import os
import pickle
import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from support import JOHN, LJSPEECH, RATE, samples_of, turn, wait_for, whovox, whovox_json, write
from whovox import WhovoxError
from whovox.runners.assembly import Assembly
from whovox.runners.pipeline import Pipeline
from whovox.runners.roster import Portable

EAGER = (
    sys.executable,
    "-c",
    "import whovox.runners.batch as b, whovox.runners.cli as c; b.WORTH_A_POOL_S = 0; c.main()",
)
DASK = (str(Path(sys.executable).with_name("dask")),)

# It notes which process does what, and holds up every process but the command's own while `hold` exists.
WATCHED = """
import os, time
from pathlib import Path
import numpy as np
from whovox.stages.identify import Identifier

HERE = Path(__file__).parent

def note(what):
    with (HERE / "notes").open("a") as file:
        file.write(f"{what} {os.getpid()}\\n")
    while (HERE / "hold").exists() and os.environ.get("TQDM_DISABLE", os.environ.get("IN_CLUSTER")):
        time.sleep(0.02)

class Watched(Identifier):
    def enroll(self, speech):
        note("enroll")
        return {"mean": speech.vectors("static").mean(axis=0)}

    def score(self, speech, models):
        note("score")
        return [-np.linalg.norm(speech.vectors("static").mean(axis=0) - model["mean"]) for model in models]
"""


@pytest.fixture
def watched(tmp_path):
    (tmp_path / "watched.py").write_text(WATCHED)
    settings = f"identify.use={tmp_path}/watched.py:Watched", "identify.cohort=0", "adapt.use=none", "decide.use=nbest"
    return [f"--set={setting}" for setting in settings]


@pytest.fixture
def archive(tmp_path):
    """A folder per speaker, with paths relative to a folder that a cluster's workers do not run in."""
    for at in range(12):
        voice = samples_of((JOHN, LJSPEECH)[at % 2])
        write(tmp_path / f"client/archive/s{at:02}/a.wav", voice[at * 999 :][: 4 * RATE])
        write(tmp_path / f"client/clips/{at:02}.wav", turn(at % 5)[at * 999 :][: 2 * RATE])
    (tmp_path / "client/clips/05.wav").write_text("not audio")
    return tmp_path / "client"


def noted(tmp_path, what):
    lines = (tmp_path / "notes").read_text().splitlines() if (tmp_path / "notes").exists() else []
    return [int(line.split()[1]) for line in lines if line.startswith(what)]


def finished(process, status):
    assert process.wait(120) == status, process.err
    return process.records


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_small_batch_starts_no_process(gallery, archive, watched, launch, tmp_path):
    process = launch("identify", "clips", "--json", *watched, cwd=archive)
    assert len(finished(process, 1)) == 12
    assert set(noted(tmp_path, "score")) == {process.pid}


def test_a_pool_gives_the_same_verdicts_in_order_and_builds_models_once(gallery, archive, watched, launch, tmp_path):
    command = "identify", "clips", "--json", *watched
    process = launch(*command, "--jobs=2", program=EAGER, cwd=archive)
    pooled = finished(process, 1)
    assert set(noted(tmp_path, "score")) - {process.pid}
    assert noted(tmp_path, "enroll") == [process.pid] * 4  # two speakers, in two bands
    assert pooled == finished(launch(*command, "--jobs=1", cwd=archive), 1)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_a_process_pinned_to_one_core_starts_no_pool(gallery, archive, watched, launch, tmp_path):
    def pin():
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    process = launch("identify", "clips", "--json", *watched, program=EAGER, cwd=archive, preexec_fn=pin)
    finished(process, 1)
    assert set(noted(tmp_path, "score")) == {process.pid}


@pytest.mark.parametrize("ending", ["interrupt", "kill", "kill a worker"])
def test_no_worker_outlives_the_command(gallery, archive, watched, launch, tmp_path, ending):
    (tmp_path / "hold").touch()
    options = {"program": EAGER, "cwd": archive, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    process = launch("identify", "clips", "--jobs=2", *watched, start_new_session=True, **options)
    wait_for(lambda: len(set(noted(tmp_path, "score"))) == 3)
    children = psutil.Process(process.pid).children(recursive=True)
    assert "00.wav" in process.out  # results come as they are ready
    if ending == "interrupt":
        os.killpg(process.pid, signal.SIGINT)
    else:
        os.kill(process.pid if ending == "kill" else noted(tmp_path, "score")[-1], signal.SIGKILL)
    assert process.wait(30)
    wait_for(lambda: all(map(is_gone, children)), 30)
    assert "Traceback" not in process.err
    assert not list(tmp_path.glob("whovox-*"))
    assert ("worker process died" in process.err) == (ending == "kill a worker")


@pytest.fixture
def cluster(launch, tmp_path):
    """A scheduler and two workers on loopback, in a folder and a home of their own."""
    (folder := tmp_path / "cluster").mkdir()
    options = {"program": DASK, "cwd": folder, "env": os.environ | {"WHOVOX_HOME": str(folder), "IN_CLUSTER": "1"}}
    local = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0", "--scheduler-file=address.json"
    scheduler = launch("scheduler", "--port=0", *local, **options)
    workers = [launch("worker", "--no-nanny", "--nthreads=1", *local, **options) for _ in range(2)]
    wait_for(lambda: scheduler.err.count("Register worker") >= 2)
    return f"--scheduler={json.loads((folder / 'address.json').read_text())['address']}", workers


def stored(path):
    with closing(sqlite3.connect(path)) as gallery:
        return [gallery.execute(f"SELECT * FROM {table}").fetchall() for table in ("speakers", "samples", "models")]


@pytest.mark.timeout(600)
def test_a_cluster_gives_the_same_results_and_survives_a_killed_worker(cluster, archive, watched, launch, tmp_path):
    scheduler, workers = cluster

    def on_both(*command, status=0):
        here = whovox_json(*command, cwd=archive, status=status, env={"WHOVOX_HOME": str(tmp_path / "here")})
        return here, whovox_json(*command, scheduler, cwd=archive, status=status)

    here, there = on_both("enroll", "--from", "archive")
    assert here == there
    assert stored(tmp_path / "here/gallery.db") == stored(Path(os.environ["WHOVOX_HOME"], "gallery.db"))
    here, there = on_both("identify", "clips", "missing.wav", status=1)
    assert here == there

    for name, clip in (("john", JOHN), ("lj", LJSPEECH)):
        (archive / "corpus" / name).mkdir(parents=True)
        shutil.copy(clip, archive / "corpus" / name)
    [here], [there] = on_both("evaluate", "corpus", "--test-s=2")
    assert here["metrics"] == there["metrics"]

    expected = whovox_json("identify", "clips", *watched, cwd=archive, status=1)
    (tmp_path / "hold").touch()
    process = launch("identify", "clips", "--json", scheduler, *watched, cwd=archive)
    wait_for(lambda: {worker.pid for worker in workers} <= set(noted(tmp_path, "score")))
    workers[0].kill()
    (tmp_path / "hold").unlink()
    assert finished(process, 1) == expected
    assert not (tmp_path / "cluster/gallery.db").exists()


def test_a_worker_with_another_version_of_a_stage_refuses(watched, tmp_path):
    pipeline = Pipeline.load("default", [setting.removeprefix("--set=") for setting in watched])
    sent = pickle.dumps(Portable(Assembly(pipeline)))
    assert pickle.loads(sent).assembly.pipeline == pipeline
    (tmp_path / "watched.py").write_text(WATCHED.replace("mean(", "std("))
    with pytest.raises(WhovoxError, match="another version"):
        pickle.loads(sent)


def test_the_users_calibration_travels_and_a_workers_own_is_ignored():
    def send():
        return pickle.dumps(Portable(Assembly(Pipeline.load())))

    without = send()
    (own := Assembly(Pipeline.load()).context.background.own).mkdir(parents=True)
    (own / "calibration-x.json").write_text("{}")
    assert pickle.loads(without).assembly.context.background.own is None
    calibrated = send()
    shutil.rmtree(own)
    arrived = pickle.loads(calibrated).assembly
    assert (arrived.context.background.own / "calibration-x.json").read_text() == "{}"


def test_a_scheduler_address_that_makes_no_sense_is_named(gallery):
    done = whovox("identify", JOHN, "--scheduler", "nonsense://x", status=1)
    assert "no Dask scheduler answers at nonsense://x" in done.stderr
