import numpy as np
import pytest

from whovox.models.fbank import CENTRES_HZ, RATE, log_mel
from whovox.models.training.batches import pitch_shift


def buzz(pitch_hz):
    time = np.arange(RATE) / RATE
    return log_mel(sum(0.01 * np.sin(2 * np.pi * pitch_hz * k * time + k**2) for k in range(1, 30))).mean(axis=0)


@pytest.mark.parametrize("ratio", [0.92, 1.08])
def test_a_pitch_shift_moves_the_harmonics_as_a_voice_would(ratio):
    low = (CENTRES_HZ > 200) & (CENTRES_HZ < 1400)
    plain, sung = buzz(200), buzz(200 * ratio)
    shifted = plain @ pitch_shift(np.log(ratio))
    assert np.std((shifted - sung)[low]) < 0.4 * np.std((plain - sung)[low])
