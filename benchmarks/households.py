"""Small galleries whose members enrol and speak in one setting, as do the strangers who visit.

python benchmarks/households.py [--shared FOLDER] [--pipeline NAME] [--set OPTION=VALUE]

Readers enrol on 20 s, and give tests of 4 s from later in the same chapter.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import soundfile
import soxr
from common import RATE, head, row
from conversations import readers, with_corpus

from whovox import Whovox
from whovox.models.training import sounds

Setting = Callable[[np.ndarray, int], tuple[np.ndarray, int]]


def meeting_room(response: Path) -> Setting:
    """Each reader has a seat of their own, which stretches the measured response, and all share the noise."""
    measured = soxr.resample(*soundfile.read(response, dtype="float32"), RATE)

    def hear(samples: np.ndarray, seat: int) -> tuple[np.ndarray, int]:
        wet = sounds.in_room(samples, sounds.at_speed(measured, np.random.default_rng(seat).uniform(0.85, 1.15)))
        return 0.03 * wet / wet.std() + 0.06 * sounds.coloured_noise(len(wet), np.random.default_rng(1)), RATE

    return hear


def measure(people: Sequence[Path], size: int, setting: Setting, *chosen: object) -> tuple[float, float]:
    """The shares of members and of strangers who are named, over five galleries."""

    def read(seat: int, recording: str, seconds: int) -> tuple[np.ndarray, int]:
        return setting(soundfile.read(people[seat] / f"{recording}.opus", seconds * RATE, dtype="float32")[0], seat)

    tests, members, strangers = [read(seat, "same", 16) for seat in range(len(people))], [], []
    for seats in np.arange(5 * size).reshape(5, size).tolist():
        with tempfile.TemporaryDirectory() as folder, Whovox(Path(folder, "gallery.db"), *chosen) as vox:
            for seat in seats:
                samples, rate = read(seat, "enroll", 20)
                vox.enroll(str(seat), samples, rate=rate)
            for seat, (samples, rate) in enumerate(tests):
                if seat in seats:
                    members += [vox.identify(piece, rate).speaker == str(seat) for piece in np.split(samples, 4)]
                else:
                    strangers.append(vox.identify(samples[: 4 * rate], rate).speaker is not None)
    return float(np.mean(members)), float(np.mean(strangers))


if __name__ == "__main__":
    parser = with_corpus(__doc__)
    parser.add_argument("--pipeline", default="default")
    options = parser.parse_args()
    people = readers(options.corpus or options.shared / "speech" / "eval")[:40]
    settings = {
        "six at 8 kHz, on their own microphones": (6, lambda samples, _: (soxr.resample(samples, RATE, 8000), 8000))
    }
    for response in sorted((options.shared / "speech" / "eval-rooms").iterdir()):
        settings[f"two in a room: {response.stem}"] = 2, meeting_room(response)
    head("gallery", "members named", "strangers named")
    for name, (size, setting) in settings.items():
        row(name, *(f"{share:.1%}" for share in measure(people, size, setting, options.pipeline, options.settings)))
