"""Pipeline files as people save and mistype them."""

import re

import pytest

from whovox.models.errors import UsageError
from whovox.runners.pipeline import Pipeline

TEXT = '# Café\n[vad]\nhangover_s = 0.8\n\n[decide]\nuse = "nbest"\n'


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("0.8", '"0.8"').encode(),
        b'vad.hangover_s = 0.8\ndecide = {use = "nbest"}',
    ],
)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, content):
    (path := tmp_path / "my pipeline.toml").write_bytes(content)
    pipeline = Pipeline.load(path)
    assert (pipeline.filled("vad").config.hangover_s, pipeline.filled("decide").use) == (0.8, "nbest")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[vad]\nhangovr_s = 1", "no option 'hangovr_s'; did you mean 'hangover_s'?"),
        ("[VAD]\nalpha = 0.1", "no slot 'VAD'; did you mean 'vad'?"),
        ('[quantize]\nuse = "split_vq"', "did you mean 'split-vq'?"),
        ('extend = "neural"', "did you mean 'extends'?"),
        ('extends = "paper_emd"', "did you mean 'paper-emd'?"),
        ('extends = "mine.toml"', "extends itself"),
        ("extends = false", "leaves mfcc empty"),
        ("alpha = 0.1", "alpha needs a slot"),
        ('[identify]\nsolver = "pott"', "identify.solver cannot be 'pott'; did you mean 'pot'?"),
        ('[vad]\nalpha = "0,1"', "vad.alpha cannot be '0,1'"),
        ("[vad]\nalpha = nan", "vad.alpha cannot be nan"),
        ("[vad]\nalpha = 0,1\n", "(at line 2, column 10): 'alpha = 0,1'"),
        ("[decide]\nuse = \u201cnbest\u201d", r"'use = \u201cnbest\u201d'"),
        (TEXT.encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_a_fault_is_named(tmp_path, content, message):
    (path := tmp_path / "mine.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(UsageError, match=re.escape(message)):
        Pipeline.load(path)
