"""Swaps that never finish by themselves."""

import psutil

from networking import LIGHT, MID_TURN_S, Speaker, undisturbed, workers
from support import wait_for, whovox

HANGS = """
import threading
from whovox.stages.scoring import Unadapted

class Hangs(Unadapted):
    def prepare(self):
        threading.Event().wait()
"""


def test_no_swap_can_block_the_next(launch, gallery, tmp_path):
    def processes():
        return len(psutil.Process(run.process.pid).children())

    (pipeline := tmp_path / "light.toml").write_text(LIGHT)
    (tmp_path / "hangs.py").write_text(HANGS)
    run = Speaker(launch, "run", "--pipeline", pipeline).play(MID_TURN_S, verdicts=1)

    abandoned = launch("swap", "adapt", f"{tmp_path}/hangs.py:Hangs")
    wait_for(lambda: processes() == 8)
    abandoned.kill()
    wait_for(lambda: processes() == 7)

    # This one's old stage is in the middle of a turn, and stays so until more is played.
    handing_over = launch("swap", "identify", "gmm")
    wait_for(lambda: [each["streams"] for each in workers("default", "identify")] == [0])
    hanging = launch("swap", "adapt", f"{tmp_path}/hangs.py:Hangs")
    wait_for(lambda: processes() == 9)
    whovox("swap", "decide", "nbest")
    assert hanging.wait() == 1 and "a later swap" in hanging.err and handing_over.poll() is None
    run.play(16)
    assert handing_over.wait() == 0
    assert run.finish() == undisturbed(pipeline)
