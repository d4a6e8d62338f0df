import os
import sqlite3
import sys
import unicodedata
from contextlib import closing

import pytest

from support import JOHN, RATE, turn, wait_for
from whovox import UsageError, Whovox, WhovoxError
from whovox.models.gallery import Gallery, Sample

WRITER = """
import os, sys
from pathlib import Path
from whovox.models.gallery import Gallery, Sample
gallery = Gallery(Path(sys.argv[1]))
for number in range(int(sys.argv[3])):
    print(gallery.add(f"{sys.argv[2]}{number}", [Sample("a.wav", os.urandom(200_000))]).name, flush=True)
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "gallery.db"


def sample(speech_s=3.0):
    return Sample("a.wav", os.urandom(20_000), speech_s=speech_s)


def whole_speakers(path):
    gallery = Gallery(path)
    assert all(len(each.data) == 200_000 for speaker in gallery.speakers() for each in gallery.samples(speaker))
    return {speaker.name for speaker in gallery.speakers()}


def test_only_its_owner_can_read_it(path):
    Gallery(path).add("ana", [sample()])
    assert path.stat().st_mode & 0o077 == 0


def test_samples_add_up_and_a_repeat_counts_once(path):
    gallery, first = Gallery(path), sample()
    gallery.add("ana", [first])
    speaker = gallery.add("ana", [first, sample(2.0)])
    assert (speaker.samples, speaker.speech_s) == (2, 5.0)


def test_both_unicode_forms_are_one_speaker(path):
    gallery = Gallery(path)
    for form in ("NFC", "NFD"):
        gallery.add(unicodedata.normalize(form, "José"), [sample()])
    assert [(speaker.name, speaker.samples) for speaker in gallery.speakers()] == [("José", 2)]


@pytest.mark.parametrize("name", ["", "  ", "a\nb", "x" * 201])
def test_a_name_that_cannot_be_shown_is_refused(path, name):
    with pytest.raises(UsageError, match="cannot be a name"):
        Gallery(path).add(name, [sample()])


def test_removal_erases_the_voice_from_every_file(path):
    gallery, voice, model = Gallery(path), sample(), os.urandom(64)
    gallery.add("anastasia", [voice], {"key": model})
    gallery.add("ben", [sample()])
    traces = (voice.data[-32:], voice.data[:32], model, b"anastasia")
    assert all(trace in path.read_bytes() for trace in traces)
    gallery.remove("anastasia")
    assert list(path.parent.iterdir()) == [path]
    assert not any(trace in path.read_bytes() for trace in traces)


def test_a_model_is_dropped_when_its_speaker_changes_or_leaves(path):
    gallery = Gallery(path)
    before = gallery.add("ana", [sample()], {"key": b"model"})
    assert gallery.model(before, "key") == b"model"
    after = gallery.add("ana", [sample()], {"key": b"of one sample only"})
    assert gallery.model(after, "key") is None
    gallery.remove("ana")
    gallery.cache_models([(after, "key", b"too late")])
    assert b"too late" not in path.read_bytes()


def test_a_failed_removal_or_rename_changes_nothing(path):
    gallery = Gallery(path)
    gallery.add("ana", [sample()])
    gallery.add("ben", [sample()])
    with pytest.raises(WhovoxError, match="did you mean 'ben'"):
        gallery.remove("ana", "Benn")
    with pytest.raises(WhovoxError, match="already enrolled"):
        gallery.rename("ana", "ben")
    assert [speaker.name for speaker in gallery.speakers()] == ["ana", "ben"]


@pytest.mark.parametrize("confirmed", [1, 4, 11])
def test_a_kill_loses_nothing_that_was_confirmed(path, launch, confirmed):
    writer = launch(path, "a", 2000, program=(sys.executable, "-c", WRITER))
    wait_for(lambda: len(writer.out.split()) >= confirmed)
    writer.kill()
    writer.wait()
    assert whole_speakers(path) >= set(writer.out.split())


def test_two_writers_lose_nothing(path, launch):
    writers = [launch(path, prefix, 20, program=(sys.executable, "-c", WRITER)) for prefix in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len(whole_speakers(path)) == 40


def test_a_full_disk_is_named_and_loses_nothing(path, launch):
    writer = launch(path, "a", 20, program=(sys.executable, "-c", FULL_DISK + WRITER))
    assert writer.wait() == 1
    assert f"the gallery {path} cannot be used" in writer.err
    assert whole_speakers(path) == set(writer.out.split()) == {"a0", "a1", "a2", "a3"}


def test_other_files_are_refused_and_left_alone(tmp_path):
    (text := tmp_path / "notes.db").write_text("shopping list " * 100)
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE things (name)")
    for path in (text, other):
        before = path.read_bytes()
        with pytest.raises(WhovoxError, match=r"not a (database|whovox gallery)"):
            Gallery(path)
        assert path.read_bytes() == before


def test_a_later_format_asks_for_an_upgrade(path):
    Gallery(path).close()
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(WhovoxError, match="upgrade whovox"):
        Gallery(path)


VERSION_1 = """
PRAGMA application_id = 2004250488; PRAGMA user_version = 1;
CREATE TABLE speakers (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE);
CREATE TABLE samples (id INTEGER PRIMARY KEY AUTOINCREMENT, speaker INTEGER NOT NULL REFERENCES speakers ON DELETE
    CASCADE, digest BLOB NOT NULL, label TEXT NOT NULL, channel INTEGER NOT NULL, front_end TEXT,
    speech_s REAL NOT NULL, data BLOB NOT NULL, UNIQUE (speaker, digest));
CREATE TABLE models (speaker INTEGER NOT NULL REFERENCES speakers ON DELETE CASCADE, key TEXT NOT NULL,
    stamp INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (speaker, key));
INSERT INTO speakers VALUES (1, 'john');
INSERT INTO models VALUES (1, 'of an older release', 1, x'00');
"""


def test_a_gallery_of_format_1_opens_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as database, database:
        database.executescript(VERSION_1)
        database.execute("INSERT INTO samples VALUES (1, 1, x'01', 'john.opus', 0, NULL, 26.8, ?)", [JOHN.read_bytes()])
    assert Whovox(tmp_path / "old.db").identify(turn(1), RATE).speaker == "john"
