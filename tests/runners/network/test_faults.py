"""Each final verdict comes exactly once, as in an undisturbed run, whatever dies in between."""

import os
import signal

import psutil
import pytest
from msgspec.structs import replace

from networking import MID_TURN_S, conversation, free_address, outcomes, pair, terminal, undisturbed, workers
from support import RATE, finals, wait_for, whovox_json, write
from whovox.bus import recording
from whovox.bus.messages import Open, Packet
from whovox.runners.assembly import TERMINAL, Assembly
from whovox.runners.pipeline import Pipeline
from whovox.runners.supervisor import RESTARTS
from whovox.stages.sources.files import Audio


def test_killed_stages_and_replicas_lose_nothing(launch, serve, light, tmp_path):
    server = serve("--set", "identify.replicas=2")
    speakers = [terminal(launch, server.address, pair(tmp_path, name)) for name in ("kitchen", "hall")]
    for at, (seconds, slot) in enumerate([(MID_TURN_S, "identify"), (16, "adapt"), (22, "decide")], 1):
        for speaker in speakers:
            speaker.play(seconds, verdicts=at)
        replicas = workers("server", slot)
        assert [each["streams"] for each in replicas] == ([1, 1] if slot == "identify" else [2])
        os.kill(replicas[0]["pid"], signal.SIGKILL)
    assert [speaker.finish() for speaker in speakers] == 2 * [undisturbed(light)]
    assert len(finals(server.records)) == 2 * len(undisturbed(light))
    assert server.err.count("restarting it") == 3


def test_a_terminal_outlives_its_own_stages_and_says_what_vad_held(launch, serve, light, tmp_path):
    kitchen = terminal(launch, serve().address, pair(tmp_path, "kitchen"), "--name", "kitchen")
    for seconds, verdicts, slot in ((MID_TURN_S, 1, "mfcc"), (16, 2, "quantize"), (22, 3, "vad")):
        kitchen.play(seconds, verdicts)
        wait_for(lambda: not any(each["backlog"] for each in whovox_json("status", "--name", "kitchen")))
        os.kill(workers("kitchen", slot)[0]["pid"], signal.SIGKILL)
    *before, cut, gap = kitchen.play(22, verdicts=5).outcomes
    assert before == undisturbed(light)[:3]
    assert gap["gap"] and cut["start"] < 19.5 < cut["end"] <= gap["start"] <= gap["end"] <= 22
    assert kitchen.finish()[-1]["speaker"] == "ljspeech"


def test_a_stage_that_keeps_dying_is_given_up(serve):
    server, killed = serve(), set()

    def kill_again():
        for worker in psutil.Process(server.pid).children():
            if worker.pid not in killed and worker.status() != "zombie" and worker.cmdline()[-1:] == ["decide"]:
                killed.add(worker.pid)
                worker.kill()
        return len(killed) > RESTARTS

    wait_for(kill_again)
    assert server.wait() == 1
    assert f"decide (nbest) failed: it was ended by signal 9, Killed, after {RESTARTS} restarts" in server.err


def test_a_server_that_is_stopped_or_killed_mid_turn_loses_nothing(launch, serve, light, tmp_path):
    server = serve(bind=free_address())
    kitchen = terminal(launch, server.address, pair(tmp_path, "kitchen")).play(MID_TURN_S, verdicts=1)
    for ending, seconds, verdicts in ((signal.SIGTERM, 16, 2), (signal.SIGKILL, 28, 4)):
        stages = psutil.Process(server.pid).children()
        server.send_signal(ending)
        assert server.wait() == (0 if ending == signal.SIGTERM else -9)
        kitchen.play(seconds)
        server = serve(bind=server.address)
        kitchen.play(seconds, verdicts)
        assert all(not each.is_running() or each.status() == "zombie" for each in stages)
    assert kitchen.finish() == undisturbed(light)


def test_what_a_terminal_cannot_hold_is_reported_as_a_gap(launch, serve, light, tmp_path):
    address = free_address()
    kitchen = terminal(launch, address, pair(tmp_path, "kitchen"), "--hold", "13").play(0.5)
    wait_for(lambda: "Waiting for" in kitchen.process.err)  # so slow a pipe is live
    kitchen.play()
    wait_for(lambda: "being dropped" in kitchen.process.err)
    server = serve(bind=address)
    gap, *kept = kitchen.finish()
    *_, last_lost = whole = undisturbed(light)[: -len(kept)]
    assert kept == undisturbed(light)[len(whole) :] and len(kept) >= 2
    assert gap["gap"] and gap["start"] <= whole[0]["start"] and last_lost["end"] <= gap["end"] < kept[0]["start"]
    assert outcomes(server.records) == [gap, *kept]


def test_a_terminal_stopped_in_an_outage_says_what_was_lost(launch, tmp_path):
    clip = write(tmp_path / "clip.wav", conversation()[: 13 * RATE])
    call = ["--server", free_address(), "--key", pair(tmp_path, "kitchen"), "--name", "kitchen"]
    kitchen = launch("terminal", clip, *call, "--json")
    wait_for(lambda: any(each["messages"] and not each["streams"] for each in workers("kitchen", "quantize")))
    kitchen.terminate()
    assert kitchen.wait() == 1
    [gap] = kitchen.records
    assert gap["gap"] and gap["start"] < 1.1 and gap["end"] > 11.5


def test_48_hours_keep_their_times_and_memory_stays_flat(launch, serve, light, tmp_path):
    """A word every half minute, as a recorded tap. benchmarks/soak.py does the same with all of the audio."""
    assembly, step, count = Assembly(Pipeline.load(light)), 3000, 48 * 120
    word = Audio.of_array(conversation()[: 2 * RATE, None] / 32768, RATE)
    opening, *rest = assembly.chain(TERMINAL).run(word.streams(Open(stream="0", format=assembly.samples)))
    with recording.create(tmp_path / "days.tap") as file:
        recording.append(file, opening)
        for shift in range(0, count * step, step):
            for each in (message for message in rest if isinstance(message, Packet)):
                recording.append(file, replace(each, offset=each.offset + shift, segment=each.segment + shift))
    server = serve()
    kitchen = launch(
        "terminal", tmp_path / "days.tap", "--server", server.address, "--key", pair(tmp_path, "k"), "--json"
    )

    def memory_at(verdicts):
        wait_for(lambda: kitchen.out.count("\n") >= verdicts)
        runners = [psutil.Process(each.pid) for each in (server, kitchen)]
        return [each.memory_info().rss / 1e6 for runner in runners for each in (runner, *runner.children())]

    early, late = memory_at(count // 4), memory_at(count - count // 10)
    assert late == pytest.approx(early, abs=1.5)
    assert kitchen.wait() == 0
    first = kitchen.records[0]
    assert first["candidates"]
    assert kitchen.records == [
        first | {"start": round(first["start"] + 30 * at, 2), "end": round(first["end"] + 30 * at, 2)}
        for at in range(count)
    ]
