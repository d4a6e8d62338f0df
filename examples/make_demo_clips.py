"""Makes the demo's synthetic clips from three public-domain Piper voices.

pip install piper-tts huggingface_hub soundfile soxr
python examples/make_demo_clips.py runners/demo_clips
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

RATE = 16_000
VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
ENROLMENT = (
    "The market opens early on Thursdays, long before the first bus comes over the bridge. "
    "Growers unload crates of plums, leeks and yellow beans, while the baker sets out warm loaves. "
    "By nine the square is noisy with children, dogs and people arguing cheerfully about the price of fish. "
    "A good visitor brings a large bag, some small change, and no fixed plan at all. "
    "When the church clock strikes twelve, the awnings come down and the pigeons take their usual share."
)
CONVERSATION = [
    ("ljspeech", "Good morning. Did you remember to water the tomatoes before you left the house yesterday?"),
    ("john", "I did, and I moved the ladder back into the shed, because it looked as if it might rain."),
    ("cori", "Excuse me, I have a parcel for the flat upstairs. Would one of you mind signing for it?"),
    ("john", "Not at all. Leave it by the stairs, and I will take it up when they get home this evening."),
    ("ljspeech", "Thank you for bringing it. Now, who would like a cup of coffee and a slice of toast?"),
]


def load(path):
    hf_hub_download("rhasspy/piper-voices", f"{path}.json")
    return PiperVoice.load(hf_hub_download("rhasspy/piper-voices", path))


def speak(voice, text):
    chunks = [soxr.resample(chunk.audio_float_array, chunk.sample_rate, RATE) for chunk in voice.synthesize(text)]
    return 0.5 * np.concatenate(chunks)


def write(path, samples):
    room_tone = np.random.default_rng(0).normal(0, 3e-4, len(samples))
    soundfile.write(path, samples + room_tone, RATE, format="OGG", subtype="OPUS")


def main(out):
    out.mkdir(parents=True, exist_ok=True)
    voices = {name: load(path) for name, path in VOICES.items()}
    for name in ("ljspeech", "john"):
        write(out / f"{name}.opus", speak(voices[name], ENROLMENT))
    pause = np.zeros(RATE)
    turns = [part for name, text in CONVERSATION for part in (pause, speak(voices[name], text))]
    write(out / "conversation.opus", np.concatenate([*turns, pause]))
    print("Turns begin and end at", np.round(np.cumsum([len(part) for part in turns]) / RATE, 1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
