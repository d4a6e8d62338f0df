"""The `demo` command."""

import tempfile
from pathlib import Path

from whovox.runners.cli.live import Realtime, run
from whovox.runners.cli.options import Json, session
from whovox.runners.cli.output import say

CLIPS = Path(__file__).parents[1] / "demo_clips"
VOICES = ("ljspeech", "john")


def demo(realtime: Realtime = False, json: Json = False) -> None:
    """Enrol two voices, then say who speaks in a conversation that a stranger joins."""
    import logging

    tell = logging.getLogger(__name__).info if json else say
    tell("These voices are synthetic, made with the public-domain Piper voices ljspeech, john and cori.")
    with tempfile.TemporaryDirectory() as folder:
        gallery = Path(folder) / "demo.db"
        with session(gallery, "default", None) as vox:
            for voice in VOICES:
                tell(f"Enrolled {voice}: {vox.enroll(voice, CLIPS / f'{voice}.opus').speech_s:.1f} s of speech")
        tell("Seven processes now listen to ljspeech, john, a stranger, john and ljspeech:")
        run(str(CLIPS / "conversation.opus"), realtime, gallery=gallery, json=json)
