import pytest

from support import RATE, samples_of, write


@pytest.fixture(scope="session")
def voices(shared, tmp_path_factory):
    """Six readers, each with `enroll.wav` (8 s) and `test.wav` (6 s, of another chapter). Do not change it."""
    folder = tmp_path_factory.mktemp("voices")
    for reader in sorted((shared / "speech/eval").iterdir())[:6]:
        write(folder / reader.name / "enroll.wav", samples_of(reader / "enroll.opus")[: 8 * RATE])
        write(folder / reader.name / "test.wav", samples_of(reader / "cross.opus")[: 6 * RATE])
    return folder
