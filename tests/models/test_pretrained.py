import hashlib

import numpy as np
import onnx
import pytest
import sherpa_onnx

from support import JOHN, RATE, samples_of
from whovox.models import fbank
from whovox.models.errors import UsageError, WhovoxError
from whovox.models.pretrained import CAMPPLUS_WEIGHTS, HubFile, Pretrained

# Not a speaker model, but small, and on every mirror of the hub.
ON_THE_HUB = HubFile(
    "Xenova/all-MiniLM-L6-v2",
    "751bff37182d3f1213fa05d7196b954e230abad9",
    "onnx/model_quantized.onnx",
    "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
)


def toy(path, shape="B, T, 80", operation="ReduceMax", **notes):
    """A model with the tensor names of WeSpeaker's."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 13]>
        toy (float[{shape}] feats) => (float[B, D] embs) {{ embs = {operation} <axes = [1], keepdims = 0> (feats) }}""")
    onnx.helper.set_model_props(model, notes)
    onnx.save(model, path)
    return path


def test_campplus_agrees_with_sherpa(shared):
    path, samples = shared / "models" / "campplus.onnx", samples_of(JOHN)[: 5 * RATE]
    samples = samples + np.random.default_rng(0).normal(0, 3e-3, len(samples))  # clear of either's floor
    extractor = sherpa_onnx.SpeakerEmbeddingExtractor(sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=str(path)))
    stream = extractor.create_stream()
    stream.accept_waveform(RATE, samples)
    stream.input_finished()
    expected, model = np.array(extractor.compute(stream)), Pretrained(path)
    # Not closer, since its bands stop at 7.6 kHz and Kaldi's at 8.
    assert model(fbank.log_mel(samples)) @ expected / np.linalg.norm(expected) > 0.9
    assert np.isfinite(model(np.zeros((1, 80)))).all()
    assert model.weights == CAMPPLUS_WEIGHTS


def test_a_wespeaker_file_is_given_bands_without_their_means(tmp_path):
    bands = fbank.log_mel(samples_of(JOHN)[:RATE])
    expected = (bands - bands.mean(axis=0)).max(axis=0)
    np.testing.assert_allclose(Pretrained(toy(tmp_path / "m.onnx"))(bands), expected / np.linalg.norm(expected), 1e-4)


def test_known_weights_go_by_name_and_others_are_never_confused(tmp_path):
    url = f"https://www.modelscope.cn/models/iic/{CAMPPLUS_WEIGHTS}/summary"
    exports = [toy(tmp_path / f"{comment}.onnx", url=url, comment=comment) for comment in ("one", "two")]
    assert {Pretrained(path).weights for path in exports} == {CAMPPLUS_WEIGHTS}
    others = [toy(tmp_path / f"{each}.onnx", operation=each, url="a list") for each in ("ReduceMax", "ReduceMin")]
    assert len({Pretrained(path).weights for path in others} - {CAMPPLUS_WEIGHTS}) == 2


def test_files_that_do_not_fit_are_named(tmp_path):
    (tmp_path / "page.onnx").write_text("<html>")
    with pytest.raises(UsageError, match=r"page\.onnx is not an ONNX model"):
        Pretrained(tmp_path / "page.onnx")
    for path in (toy(tmp_path / "nemo.onnx", "B, 80, T"), toy(tmp_path / "8k.onnx", sample_rate="8000")):
        with pytest.raises(UsageError, match="80 mel bands of 16 kHz"):
            Pretrained(path)


@pytest.mark.usefixtures("shared")  # so that the quick run needs no network
def test_a_download_is_pinned_checked_and_made_once(home):
    with pytest.raises(WhovoxError, match="checksum"):
        ON_THE_HUB._replace(sha256="0" * 64).fetch()
    assert not list(home.rglob("*.onnx"))
    path = ON_THE_HUB.fetch()
    assert hashlib.sha256(path.read_bytes()).hexdigest() == ON_THE_HUB.sha256
    made = path.stat().st_mtime_ns
    assert ON_THE_HUB.fetch().stat().st_mtime_ns == made
