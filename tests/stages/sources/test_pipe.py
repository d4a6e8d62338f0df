import os
import subprocess
import threading

import numpy as np
import pytest

from clients import MODES, OPENING, assert_first_turns, delayed, ffmpeg, heard, nearest, program
from support import CONVERSATION, RATE, finals, samples_of, turn, wait_for, whovox, whovox_json, write
from whovox.bus.messages import Block, Close, Gap, Open
from whovox.models.errors import UsageError
from whovox.stages.sources.parties import Follower
from whovox.stages.sources.pcm import ENCODINGS
from whovox.stages.sources.pipe import Pipe

FIRST_TURNS = samples_of(CONVERSATION)[: round(12.8 * RATE)]


@pytest.fixture
def through_pipe(tmp_path):
    """What the source makes of some bytes."""

    def read(content, **options):
        os.mkfifo(path := tmp_path / "fifo")
        threading.Thread(target=path.write_bytes, args=(content,), daemon=True).start()
        messages = list(Pipe(Pipe.Config(**options), str(path), RATE).read())
        path.unlink()
        return messages

    return read


@MODES
def test_a_live_wav_gets_verdicts_before_it_ends(gallery, launch, tmp_path, mode):
    stream = ffmpeg("-i", write(tmp_path / "a.wav", FIRST_TURNS), "-ar", 48000, "-f", "wav", "-")
    assert stream[4:8] == b"\xff" * 4
    running = launch("run", "-", "--json", *mode, stdin=subprocess.PIPE, bufsize=0)
    running.stdin.write(stream[: 2 * 48000 * 4])
    wait_for(lambda: [each for each in running.records if not each["final"]])
    running.stdin.write(stream[2 * 48000 * 4 :])
    wait_for(lambda: len(finals(running.records)) == 2)
    running.send_signal(2)
    assert running.wait() == 0 and "Traceback" not in running.err
    running.stdin.close()
    assert_first_turns(running.records)
    assert {each["source"] for each in running.records} == {"-"}


def test_sox_pipes_raw_samples_in(gallery, tmp_path):
    command = [program("sox"), write(tmp_path / "a.wav", FIRST_TURNS), "-t", "raw", "-r", "22050", "-c", "2", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as sox:
        assert_first_turns(whovox_json("run", "-", "--set", "capture.raw=s16le:22050:2", stdin=sox.stdout))


def test_enroll_and_identify_read_standard_input(tmp_path):
    (raw := tmp_path / "a.raw").write_bytes(ffmpeg("-i", write(tmp_path / "a.wav", turn(1)), "-f", "f32le", "-"))
    with raw.open("rb") as file:
        whovox("enroll", "john", "-", "--set", "capture.raw=f32le:16000", stdin=file)
    command = [program("sox"), "--ignore-length", write(tmp_path / "b.wav", turn(3)), "-t", "wav", "-c", "2", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as sox:
        [verdict] = whovox_json("identify", "-", stdin=sox.stdout)
    assert (verdict["source"], nearest([verdict]), verdict["speech_s"] > 4) == ("-", ["john"], True)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_raw_encoding(through_pipe, tmp_path, encoding):
    raw = ffmpeg("-i", write(tmp_path / "a.wav", turn(0)), "-f", encoding, "-")
    np.testing.assert_allclose(heard(through_pipe(raw, raw=f"{encoding}:16000"))[0], turn(0), atol=0.02)


@pytest.mark.parametrize("raw", ["s16le", "s16:16000", "s16le:16k", "s16le:16000:0", "s16le:16000:1:1"])
def test_half_a_declaration_is_refused(raw):
    with pytest.raises(UsageError, match=r"capture\.raw"):
        Pipe(Pipe.Config(raw=raw), "unopened", RATE)


def test_a_long_recording_is_read_in_large_blocks_and_is_not_live(through_pipe):
    samples = np.tile(samples_of(CONVERSATION), 4)
    opening, *blocks, _ = through_pipe(samples.tobytes(), raw="f32le:16000")
    assert not opening.live and len(blocks[0].data) == 4 * RATE
    np.testing.assert_array_equal(heard([opening, *blocks])[0], samples)


def test_nothing_and_nonsense(through_pipe):
    assert through_pipe(b"")[-1].error is None
    assert "not audio" in through_pipe(b"Dear diary,\n" * 50)[-1].error
    assert "NaN" in through_pipe(np.full(RATE, np.nan, np.float32).tobytes(), raw="f32le:16000")[-1].error


def followed(*channels):
    follower, samples = Follower(OPENING), np.stack(channels, axis=1)
    fed = [each for at in range(0, len(samples), 2560) for each in follower.feed(RATE, samples[at : at + 2560])]
    assert any(isinstance(each, Block) for each in fed)
    return heard([*fed, *follower.close()])


def test_a_stream_follows_one_of_the_channels_that_sound_alike():
    for channels, best in [((FIRST_TURNS, -FIRST_TURNS), 0), ((0 * FIRST_TURNS, FIRST_TURNS), 1)]:
        [(channel, samples)] = followed(*channels).items()
        assert channel == best
        np.testing.assert_array_equal(samples, FIRST_TURNS)


@pytest.mark.parametrize("echo", [0, 0.15])
def test_a_party_that_joins_late_is_heard_from_its_first_word(echo):
    early, late = np.pad(turn(0), (0, 10 * RATE + len(turn(1)))), np.pad(turn(1), (10 * RATE + len(turn(0)), 0))
    streams = followed(late + echo * delayed(early, 0.2), early + echo * delayed(late, 0.2))
    assert list(streams) == [1, 0]
    for samples, spoken in ((streams[0], late), (streams[1], early)):
        assert np.sum((samples - spoken) ** 2) < 0.006 * np.sum(spoken**2)


def test_times_stay_true_after_a_gap():
    follower, second = Follower(OPENING), np.ones((8000, 1), np.float32)
    messages = [*follower.feed(8000, second), *follower.gap(2, "lost"), *follower.feed(8000, second), *follower.close()]
    [opening, gap, close] = [each for each in messages if not isinstance(each, Block)]
    assert (type(opening), type(gap), type(close), gap.start, gap.end) == (Open, Gap, Close, 1, 3)
    assert heard(messages)[0].reshape(4, -1).mean(axis=1).round(2).tolist() == [1, 0, 0, 1]
