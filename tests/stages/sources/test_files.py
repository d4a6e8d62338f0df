"""Files as people have them."""

import csv
import io
import shutil
import struct
import tracemalloc
import unicodedata

import numpy as np
import pytest
import soundfile
import soxr

from clients import OPENING, delayed, ffmpeg, heard
from support import CONVERSATION, JOHN, LJSPEECH, RATE, TURNS, samples_of, turn, whovox, whovox_json, write
from whovox import Whovox, WhovoxError
from whovox.runners import archives, corpus, inputs, progress
from whovox.runners.batch import Workers
from whovox.stages.sources.files import Audio

SECOND = np.arange(5 * RATE) / RATE


@pytest.fixture
def vox(gallery):
    with Whovox() as vox:
        yield vox


def decoded(path):
    rates, blocks = zip(*Audio.of_file(path).read(), strict=True)
    return np.concatenate(blocks), rates[0]


def test_every_sample_format_decodes_in_full(shared):
    paths = sorted(shared.glob("formats/**/*.*"))
    assert len(paths) > 60
    for path in paths:
        samples, rate = decoded(path)
        if path.parent.name == "one-utterance":
            assert len(samples) / rate == pytest.approx(5.86, abs=0.26), path
        if path.suffix not in (".aac", ".m4a", ".webm") and "g722" not in path.name:  # libsndfile knows the rest
            expected, expected_rate = soundfile.read(path, always_2d=True)
            assert len(samples) / rate == pytest.approx(len(expected) / expected_rate, abs=0.05), path
            if rate == expected_rate:
                np.testing.assert_allclose(samples, expected[: len(samples)], atol=2e-3, err_msg=str(path))


def test_one_reader_ranks_first_in_every_encoding(shared):
    with Whovox() as vox:
        for folder in sorted(shared.glob("speech/eval/*"))[:8]:
            vox.enroll(folder.name, folder / "enroll.opus")
        firsts = {path.name: vox.identify(path).candidates[0].speaker for path in shared.glob("formats/one-utt*/*")}
    assert len(firsts) == 25
    assert firsts == dict.fromkeys(firsts, "1272")


def test_the_sound_of_a_video_is_used_and_a_silent_film_is_named(vox, tmp_path):
    picture = "-f", "lavfi", "-i", "color=size=32x32:rate=2:duration=5"
    ffmpeg(*picture, "-i", write(tmp_path / "a.wav", turn(1)), "-c:v", "mpeg4", "-ac", 2, tmp_path / "film.mp4")
    ffmpeg(*picture, "-c:v", "mpeg4", tmp_path / "mute.mp4")
    assert vox.identify(tmp_path / "film.mp4").speaker == "john"
    with pytest.raises(WhovoxError, match=r"mute\.mp4: it has no audio in it"):
        vox.identify(tmp_path / "mute.mp4")


def melody():
    notes = np.repeat(220 * 2 ** (np.random.default_rng(0).choice([0, 2, 4, 7, 9], 20) / 12), RATE // 4)
    return sum(np.sin(2 * np.pi * k * notes * SECOND) / k for k in range(1, 9)) * np.exp(-12 * (SECOND % 0.25)) / 4


@pytest.mark.parametrize(
    "sound",
    [0 * SECOND, np.random.default_rng(0).normal(0, 0.1, len(SECOND)), np.sin(2 * np.pi * 440 * SECOND) / 2, melody()],
    ids=["silence", "hiss", "tone", "music"],
)
def test_nobody_is_named_without_speech(vox, tmp_path, sound):
    path = write(tmp_path / "sound.wav", sound)
    assert {verdict.speaker for verdict in [vox.identify(path), *vox.run(path)]} == {None}


def test_nobody_is_named_in_recorded_music(vox, shared):
    path = shared / "speech/eval-noise/music_vibe_ace.opus"
    assert {verdict.speaker for verdict in [vox.identify(path), *vox.run(path)]} == {None}


def test_next_to_no_audio_is_too_little_speech(vox, tmp_path):
    (tmp_path / "empty.wav").touch()
    write(tmp_path / "header.wav", turn(0)[:0])
    write(tmp_path / "instant.wav", turn(0)[RATE:][:160])
    write(tmp_path / "stereo.wav", turn(0)[RATE:][:320].reshape(-1, 2))
    for path in tmp_path.glob("*.wav"):
        assert [verdict.status for verdict in [vox.identify(path), *vox.run(path)]] == ["insufficient_speech"] * 2, path


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -1e300])
def test_samples_that_are_not_numbers_are_named(vox, tmp_path, bad, count):
    samples = np.tile(turn(0)[:, None], count).astype(float)
    samples[-5, -1] = bad
    [verdict] = vox.identify_channels(path := write(tmp_path / "odd.wav", samples, subtype="DOUBLE"))
    assert verdict.status == "error" and verdict.error.startswith(f"{path}: it has NaN, infinite")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"Dear diary,\n" * 50, "it is not audio"),
        (b"RIFF\x24\0\0\0WAVEfmt \x10\0", "its WAV header is damaged"),
        (b"ffconcat version 1.0\nfile beside.wav\n", "it is not audio"),
    ],
)
def test_a_file_that_is_not_audio_is_named(vox, tmp_path, monkeypatch, content, cause):
    monkeypatch.chdir(write(tmp_path / "beside.wav", turn(0)).parent)
    (path := tmp_path / "notes.wav").write_bytes(content)
    for job in (vox.identify, lambda path: list(vox.run(path)), lambda path: vox.enroll("ana", path)):
        with pytest.raises(WhovoxError, match=rf"notes\.wav: {cause}"):
            job(path)


@pytest.mark.parametrize("claim", [None, 0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_a_wav_is_used_whatever_length_it_claims(vox, tmp_path, claim):
    path = write(tmp_path / "cut.wav", turn(1))
    content = bytearray(path.read_bytes()[: 44 + 8 * RATE + 1])
    if claim is not None:
        content[4:8] = content[40:44] = struct.pack("<I", claim)
    path.write_bytes(content)
    np.testing.assert_allclose(decoded(path)[0][:, 0], turn(1)[: 4 * RATE], atol=1e-4)
    assert vox.identify(path).speaker == "john"


@pytest.mark.parametrize("ending", ["flac", "mp3", "ogg"])
def test_a_compressed_file_cut_short_gives_what_it_has(tmp_path, ending):
    path = write(tmp_path / f"cut.{ending}", samples_of(JOHN)[: 10 * RATE])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    assert 5 * RATE < len(decoded(path)[0]) < 9 * RATE


def test_recordings_of_two_rates_joined_into_one_file_keep_their_time(tmp_path):
    first, second = write(tmp_path / "a.wav", turn(0)), write(tmp_path / "b.wav", turn(1))
    joined = ffmpeg("-i", first, "-f", "adts", "-") + ffmpeg("-i", second, "-ar", 44100, "-ac", 2, "-f", "adts", "-")
    [samples] = heard(Audio.of_bytes("joined.aac", joined).streams(OPENING)).values()
    assert len(samples) / RATE == pytest.approx((len(turn(0)) + len(turn(1))) / RATE, abs=0.2)


@pytest.mark.parametrize(
    ("rate", "gains"),
    [(8000, [1]), (11025, [1]), (96000, [1]), (RATE, [0.01]), (RATE, [32768]), (44100, [1, -1]), (48000, [0, 0, 1, 0])],
)
def test_rate_level_and_layout_do_not_change_the_speaker(vox, tmp_path, rate, gains):
    for index, name in enumerate(["ljspeech", "john"]):
        samples = soxr.resample(turn(index), RATE, rate)[:, None] * np.float32(gains)
        assert vox.identify(write(tmp_path / "same.wav", samples, rate, subtype="FLOAT")).speaker == name


@pytest.mark.parametrize("echo", [0, 0.2])
def test_each_party_of_a_call_is_named_with_its_channel(vox, tmp_path, echo):
    sides = np.zeros((2, len(samples_of(CONVERSATION))), np.float32)
    spoken = [(int(name == "john"), name, start) for name, start, _ in TURNS if name]
    for index, (name, start, _) in enumerate(TURNS):
        if name:
            sides[int(name == "john"), round(start * RATE) :][: len(turn(index))] = turn(index)
    sides += echo * np.stack([delayed(sides[1], 0.1), delayed(sides[0], 0.25)])
    path = write(tmp_path / "call.wav", (sides + np.random.default_rng(0).normal(0, 3e-4, sides.shape)).T)
    assert [(each.channel, each.speaker) for each in vox.identify_channels(path)] == [(0, "ljspeech"), (1, "john")]
    turns = sorted((each for each in vox.run(path) if each.candidates), key=lambda each: each.start)
    assert [(each.channel, each.speaker, pytest.approx(each.start, abs=0.4)) for each in turns] == spoken
    with pytest.raises(WhovoxError, match="channels 0 and 1 carry different parties"):
        vox.enroll("both", path)
    assert vox.enroll("right", path, channel=1).speech_s < len(turn(1)) / RATE + len(turn(3)) / RATE


def test_a_long_recording_shows_progress_and_takes_no_more_memory(vox, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_S", 0)
    peaks, minute = [], np.resize(samples_of(JOHN), 60 * RATE)
    vox.identify(minute, RATE)
    for minutes in (11, 22):
        with soundfile.SoundFile(path := tmp_path / "long.wav", "w", RATE, 1) as file:
            for _ in range(minutes):
                file.write(minute)
        tracemalloc.start()
        [[verdict]] = archives.identify_all(vox.assembly, [str(path)], (), None, Workers(1))
        assert verdict.speaker == "john"
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert f"/{minutes * 60} " in capsys.readouterr().err
    assert peaks[1] < 1.15 * peaks[0]


def test_of_a_huge_enrolment_only_some_of_the_speech_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "LARGEST_KEPT", 2_000_000)
    monkeypatch.setattr(inputs, "LARGEST_EXCERPT", 1_500_000)
    path = write(tmp_path / "huge.wav", np.pad(samples_of(JOHN), 60 * RATE))
    with Whovox() as vox:
        assert vox.enroll("john", path).speech_s > 10
        assert len(vox.gallery.samples(vox.gallery.speaker("john"))[0].data) < 1_500_000
        assert vox.identify(turn(1), RATE).speaker == "john"


def test_a_folder_gives_its_audio_and_lists_the_rest(tmp_path):
    voices = tmp_path / "my voices"
    write(voices / "Zoë B" / "take 1.WAV", turn(0), format="WAV")
    write(voices / unicodedata.normalize("NFD", "José") / "más" / "día.Flac", turn(1), format="FLAC")
    clutter = [".DS_Store", "Zoë B/.DS_Store", "Zoë B/._take 1.WAV", "Zoë B/notes.txt", "Zoë B/Thumbs.db", "README"]
    for name in clutter:
        (voices / name).write_text("not audio")
    (voices / "Zoë B" / "up").symlink_to(voices)
    log = whovox("enroll", "--from", voices).stderr
    assert all(f"Skipped {voices / name}: " in log for name in [*clutter, "Zoë B/up"])
    assert [(each.name, each.samples) for each in Whovox().speakers()] == [("José", 1), ("Zoë B", 1)]
    assert len(corpus.recordings(voices)) == 2


def test_any_name_is_one_speaker_and_stays_text(tmp_path):
    names = ['=1+1 "Zoë" <b>', "../AC/DC's, 50%"]
    with Whovox() as vox:
        for name, clip, half in zip(names, (LJSPEECH, JOHN), (turn(0), turn(1)), strict=True):
            vox.enroll(name, clip)
            vox.enroll(unicodedata.normalize("NFD", name), half[: 2 * RATE], rate=RATE)
        assert sorted((each.name, each.samples) for each in vox.speakers()) == sorted((name, 2) for name in names)
    source = shutil.copy(CONVERSATION, tmp_path / "=my call.opus")
    outputs = "--rttm", "turns.rttm", "--csv", "turns.csv"
    verdicts = whovox_json("run", source.name, "--in-process", *outputs, cwd=tmp_path)
    spoken = [names[0], names[1], None, names[1], names[0]]
    assert [verdict["speaker"] for verdict in verdicts] == spoken
    rows = csv.DictReader(io.StringIO((tmp_path / "turns.csv").read_text("utf-8-sig")))
    assert [(row["source"], row["speaker"]) for row in rows][:2] == [
        ("'=my call.opus", f"'{names[0]}"),
        ("'=my call.opus", names[1]),
    ]
    assert [len(line.split()) for line in (tmp_path / "turns.rttm").read_text("utf-8").splitlines()] == [10] * 5
