"""The peers as small command lines, written as their own examples use them.

python benchmarks/peer.py resemblyzer|sherpa enroll GALLERY.npz DIR
python benchmarks/peer.py resemblyzer|sherpa identify GALLERY.npz FILE...

sherpa-onnx takes its model from the variable PEER_MODEL. Files are 16 kHz mono.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile

RATE = 16_000

Embed = Callable[[np.ndarray], np.ndarray]


def resemblyzer() -> Embed:
    from resemblyzer import VoiceEncoder, preprocess_wav

    encoder = VoiceEncoder("cpu", verbose=False)
    return lambda samples: encoder.embed_utterance(preprocess_wav(samples))


def sherpa(model: Path | None = None) -> Embed:
    import sherpa_onnx

    config = sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=str(model or os.environ["PEER_MODEL"]), num_threads=1)
    extractor = sherpa_onnx.SpeakerEmbeddingExtractor(config)

    def embed(samples: np.ndarray) -> np.ndarray:
        stream = extractor.create_stream()
        stream.accept_waveform(RATE, samples)
        stream.input_finished()
        embedding = np.array(extractor.compute(stream))
        return embedding / np.linalg.norm(embedding)

    return embed


def main(peer: str, job: str, gallery: str, *paths: str) -> None:
    embed = {"resemblyzer": resemblyzer, "sherpa": sherpa}[peer]()
    if job == "enroll":
        files = sorted(Path(paths[0]).glob("*/*"))
        voices = [embed(soundfile.read(file, dtype="float32")[0]) for file in files]
        np.savez(gallery, names=[file.parent.name for file in files], voices=voices)
    else:
        names, voices = np.load(gallery).values()
        for path in paths:
            print(path, names[np.argmax(voices @ embed(soundfile.read(path, dtype="float32")[0]))])


if __name__ == "__main__":
    main(*sys.argv[1:])
