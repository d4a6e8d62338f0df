"""Real PortAudio, on an ALSA configuration that has only the devices made here."""

import ctypes.util
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import soxr

from clients import MODES, assert_first_turns, nearest, program
from support import CONVERSATION, JOHN, RATE, finals, samples_of, turn, wait_for, whovox, whovox_json, write

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not ctypes.util.find_library("portaudio"), reason="needs PortAudio on ALSA"
)


@pytest.fixture
def alsa(tmp_path, monkeypatch):
    monkeypatch.setenv("ALSA_CONFIG_PATH", str(path := tmp_path / "asound.conf"))
    path.write_text("pcm.broken { type missing }")
    return path


def tape(alsa, samples, rate=44100):
    """A device that plays these samples as fast as they are read, and then silence for as long as a test needs."""
    (path := alsa.with_name("tape.raw")).write_bytes(soxr.resample(samples, RATE, rate).tobytes())
    os.truncate(path, 4 * rate * 36_000)
    device = f'{{ type file slave.pcm {{ type null }} file "/dev/null" infile "{path}" format raw }}'
    alsa.write_text(f"pcm.tape {device}\npcm.!default {device}\n")


def test_devices_are_listed_and_a_wrong_one_is_named(alsa):
    assert "no microphone" in whovox("devices", status=1).stderr
    tape(alsa, turn(0))
    assert {each["name"]: each["default"] for each in whovox_json("devices")} == {"tape": False, "default": True}
    error = whovox("enroll", "ana", "mic:webcam", status=1).stderr
    assert "webcam" in error and "whovox devices" in error


def test_without_portaudio_the_command_that_installs_it_is_given():
    hidden = "import ctypes.util, whovox.runners.cli as c; ctypes.util.find_library = lambda _: None; c.main()"
    done = subprocess.run([sys.executable, "-c", hidden, "devices"], capture_output=True, text=True)
    assert done.returncode == 1 and "sudo apt install libportaudio2" in done.stderr


@MODES
def test_a_microphone_is_heard_at_its_own_rate(alsa, gallery, launch, mode):
    tape(alsa, samples_of(CONVERSATION)[: round(12.8 * RATE)], 48000 if mode else 44100)
    source = ["mic:tape", "--set", "capture.rate=48000"] if mode else ["mic"]
    running = launch("run", *source, "--json", *mode)
    wait_for(lambda: len(finals(running.records)) == 2)
    running.send_signal(signal.SIGINT)
    assert running.wait() == 0
    assert_first_turns(running.records)


def test_enrolling_shows_a_meter_and_stops_when_it_has_enough(alsa):
    tape(alsa, np.tile(samples_of(JOHN), 3))
    done = whovox("enroll", "john", "mic")
    assert "Level [#" in done.stderr and "100%" in done.stderr
    [john] = whovox_json("speakers", "list")
    assert 17 < john["speech_s"] < 24


def test_enrolling_gives_up_on_a_muted_microphone(alsa):
    tape(alsa, np.zeros(1, np.float32))
    assert "mic: there is no speech in it" in whovox("enroll", "john", "mic", status=1).stderr


def overflow_once():
    """Runs in a process of its own, as PortAudio reads the ALSA configuration only once."""
    from whovox.bus.messages import Gap
    from whovox.stages.sources.microphone import Microphone, Recording

    hand_over, flags = Recording._hand_over, iter([False, False, True])
    Recording._hand_over = lambda *given: hand_over(*given[:-1], SimpleNamespace(input_overflow=next(flags, False)))
    gap = next(each for each in Microphone(Microphone.Config(), "mic", RATE).read() if isinstance(each, Gap))
    print(gap.start, gap.cause, [name for name in ("av", "scipy", "numba") if name in sys.modules])


def test_an_overflow_is_a_gap_and_nothing_heavy_is_imported(alsa):
    tape(alsa, turn(0))  # no device without hardware can be made to overflow, so PortAudio's flag is set for it
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, __file__], stdout=subprocess.PIPE, text=True, env=env, check=True)
    assert done.stdout == "0.32 the microphone overflowed []\n"


def test_a_microphone_that_is_unplugged_is_heard_again_when_it_returns(alsa, gallery, launch, tmp_path):
    socket, env = tmp_path / "socket", {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    alsa.write_text(f'pcm.!default {{ type pulse server "unix:{socket}" device room.monitor }}\n')

    def plug_in():
        socket.unlink(missing_ok=True)
        modules = "module-null-sink sink_name=room norewinds=1", f"module-native-protocol-unix socket={socket}"
        options = [
            "-n",
            "--exit-idle-time=-1",
            "--use-pid-file=no",
            "-L",
            modules[0],
            "-L",
            f"{modules[1]} auth-anonymous=1",
        ]
        server = launch(*options, program=[program("pulseaudio")], env=env)
        wait_for(socket.exists)
        return server

    def speak(index):
        clip = write(tmp_path / "clip.wav", turn(index)[: 3 * RATE])
        subprocess.run([program("paplay"), f"--server=unix:{socket}", clip], env=env, check=True)

    server = plug_in()
    running = launch("run", "mic", "--json", "--in-process")
    wait_for(lambda: "Listening to" in running.err)
    speak(0)
    server.kill()
    wait_for(lambda: "the microphone stopped" in running.err)
    plug_in()
    wait_for(lambda: "the microphone was away" in running.err)
    speak(1)
    wait_for(lambda: len(nearest(running.records)) == 2)
    running.send_signal(signal.SIGINT)
    assert running.wait() == 0
    first, stopped, away, second = finals(running.records)
    assert nearest([first, second]) == ["ljspeech", "john"] and stopped["gap"] and away["gap"]
    assert stopped["start"] + 2 <= stopped["end"] == away["start"] < away["end"] <= second["start"] + 0.02


if __name__ == "__main__":
    overflow_once()
