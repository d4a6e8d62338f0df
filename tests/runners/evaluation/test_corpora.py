import datetime
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from support import RATE, write
from whovox import WhovoxError
from whovox.runners.evaluation import read_corpus, read_trial_list

CLEAN = "speaker,path,role,start,end\nJosé,wav/é.wav,enroll,0,2.5\nJosé,wav/b.wav,test,,\n7,wav/c.wav,test,1,\n"
EXPECTED = [{"José": [("é.wav", 0, 2.5)]}, {"José": [("b.wav", 0, None)], "7": [("c.wav", 1, None)]}]
SAVED = {
    "clean": CLEAN.encode(),
    "Excel's UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "German Excel": ("sep=;\n" + CLEAN.replace(",", ";").replace("2.5", "2,5")).encode("cp1252"),
    "old Mac lines": CLEAN.replace("\n", "\r").encode(),
    "a title and empty rows": f"My corpus,,,,\n\n{CLEAN},,,,\n".encode(),
    "typed": CLEAN.replace("speaker,path", "Speaker ID,File name").replace(",", ", ").replace("test", "Test").encode(),
    "Windows paths": CLEAN.replace("/", "\\").encode(),
    "decomposed": unicodedata.normalize("NFD", CLEAN).encode(),
    "exponents": CLEAN.replace("2.5", "2.5E+00").encode(),
    "clock times": CLEAN.replace("2.5", "00:02.5").encode(),
    "a repeated row": f"{CLEAN}José,wav/b.wav,test,,\n".encode(),
}


@pytest.fixture(autouse=True)
def _audio(tmp_path):
    touch(tmp_path / "wav", "é.wav", "b.wav", "c.wav")


def touch(folder, *names):
    for name in names:
        write(folder / name, np.zeros(4 * RATE))


def spans(source):
    return [
        {name: [(Path(clip.path).name, clip.start, clip.end) for clip in clips] for name, clips in side.items()}
        for side in read_corpus(source)
    ]


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_manifests_as_people_save_them(tmp_path, saved):
    (tmp_path / "m.csv").write_bytes(saved)
    assert spans(tmp_path / "m.csv") == EXPECTED


def test_a_workbook_with_numbers_times_and_a_sheet_of_notes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["notes"])
    sheet = book.create_sheet()
    sheet.append(["Speaker", "Path", "Role", "Start", "End"])
    sheet.append(["José", "wav/é.wav", "enroll", 0, datetime.time(0, 0, 2, 500_000)])
    sheet.append(["José", "wav/b.wav", "test"])
    sheet.append([7, "wav/c.wav", "test", 1])
    book.save(tmp_path / "m.xlsx")
    assert spans(tmp_path / "m.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("ana,gone.wav,test", r"gone.wav \(m.csv, row 6\): no such file"),
        (",wav/b.wav", "row 6: it has no speaker"),
        ("ana,wav/b.wav,dev", "row 6: the role 'dev'"),
        ("josé,wav/b.wav", r"row 6: is 'josé' 'José' \(m.csv, row 2\)"),
        ('ana,wav/b.wav,test,"1,250"', "row 6: '1,250' may be 1.250 s or 1250 s"),
        ("ana,wav/b.wav,test,soon", "row 6: 'soon' is not a time"),
        ("ana,wav/b.wav,test,1,5,2,5", "row 6: it has more cells"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    (tmp_path / "m.csv").write_text(f"{CLEAN}\n{row}\n", encoding="utf-8")
    with pytest.raises(WhovoxError, match=message):
        read_corpus(tmp_path / "m.csv")


def test_folders_split_by_name_else_by_recording_else_by_time(tmp_path):
    touch(tmp_path / "c", "ana/a.wav", "ana/Enrol-1.wav", "ben/x/1.wav", "ben/x/2.wav", "ben/y/3.wav", "cy/only.wav")
    assert spans(tmp_path / "c") == [
        {
            "ana": [("Enrol-1.wav", 0, None)],
            "ben": [("1.wav", 0, None), ("2.wav", 0, None)],
            "cy": [("only.wav", 0, 2)],
        },
        {"ana": [("a.wav", 0, None)], "ben": [("3.wav", 0, None)], "cy": [("only.wav", 2, None)]},
    ]


def kaldi(tmp_path, **files):
    (folder := tmp_path / "data/test").mkdir(parents=True)
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)
    return folder


def test_a_kaldi_directory_with_segments(tmp_path):
    segments = "u1 b 0 1.5\nu2 b 2 -1\nu3 c 1 3\n"
    folder = kaldi(
        tmp_path, wav_scp="b wav/b.wav\nc wav/c.wav\n", utt2spk="u1 ana\nu2 ana\nu3 ana\n", segments=segments
    )
    assert spans(folder) == [{"ana": [("b.wav", 0, 1.5), ("b.wav", 2, None)]}, {"ana": [("c.wav", 1, 3)]}]


def test_a_command_in_wav_scp_is_not_run(tmp_path):
    folder = kaldi(tmp_path, wav_scp=f"b wav/b.wav\nc touch {tmp_path}/ran |\n", utt2spk="b ana\nc ana\n")
    with pytest.raises(WhovoxError, match=r"wav\.scp, line 2 is a command"):
        read_corpus(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("names", [("id1/v/a", "id1/w/b", "id2/v/c"), ("a", "b", "c")])
def test_a_trial_list_finds_its_speakers_by_folder_or_by_label(tmp_path, names):
    a, b, c = (f"{name}.wav" for name in names)
    touch(tmp_path / "wav", a, b, c)
    (tmp_path / "trials.txt").write_text(f"1 {a} {b}\n0 {a} {c}\n\n0 {c} {a}\n")
    protocol = read_trial_list(tmp_path / "trials.txt")
    assert [(trial.target, trial.gallery) for trial in protocol.trials] == [(a, {a}), (None, {a}), (None, {c})]
    assert protocol.trials[0].speaker == protocol.trials[2].speaker != protocol.trials[1].speaker
    assert all(Path(trial.clip.path).is_file() for trial in protocol.trials)
