import numpy as np
import pytest

from support import JOHN, RATE, TURNS, samples_of, turn
from whovox import Whovox
from whovox.models.encoder import Encoder
from whovox.stages.identify import Identifier

ORDER = [0, 1, 4]
EXCHANGE = np.concatenate([turn(index)[: 4 * RATE] for index in ORDER])  # nobody pauses
NAMES = [TURNS[index][0] for index in ORDER]


def streamed(whovox, samples, size=RATE // 10):
    return list(whovox.stream((samples[at : at + size] for at in range(0, len(samples), size)), RATE))


def best(verdict):
    return verdict.candidates[0].speaker


@pytest.mark.parametrize("settings", [{}, {"identify.use": "gmm", "adapt.use": "none"}])
def test_a_change_of_voice_splits_a_segment(gallery, settings):
    verdicts = list(Whovox(gallery, settings=settings).run(EXCHANGE, RATE))
    assert [best(verdict) for verdict in verdicts] == NAMES
    assert [verdict.start for verdict in verdicts] == pytest.approx([0, 4, 8], abs=0.4)
    assert len({verdict.segment for verdict in verdicts}) < len(verdicts)
    for verdict, following in zip(verdicts, [*verdicts[1:], None], strict=True):
        assert verdict.last == (following is None or following.segment != verdict.segment)
        assert following is None or verdict.end <= following.start


def test_a_monologue_is_not_split(gallery):
    assert all(verdict.last for verdict in Whovox(gallery).run(JOHN))


def test_a_whole_file_is_never_split_and_turns_can_be_switched_off(gallery):
    [verdict] = Whovox(gallery).identify_channels(EXCHANGE, RATE)
    assert verdict.end - verdict.start > 11
    assert all(verdict.last for verdict in Whovox(gallery, settings={"identify.turns": False}).run(EXCHANGE, RATE))


def test_interims_follow_the_voice_and_leave_no_trace_in_the_finals(gallery):
    whovox = Whovox(gallery)
    verdicts = streamed(whovox, EXCHANGE)
    assert [each.as_dict() | {"source": ""} for each in verdicts if each.final] == [
        each.as_dict() | {"source": ""} for each in whovox.run(EXCHANGE, RATE)
    ]
    settled = [each for each in verdicts if not each.final and each.end % 4 > 2]
    assert {int(each.end // 4) for each in settled} == {0, 1, 2}
    for each in settled:
        assert best(each) == NAMES[int(each.end // 4)]
        assert each.start > each.end // 4 * 4 - 0.7  # it does not reach back into the last turn


def test_a_steady_voice_gets_a_verdict_every_packet_from_little_work(gallery, monkeypatch):
    whovox, ranked, encoded = Whovox(gallery), [], []
    list(whovox.run(JOHN))
    rank, encode = Identifier.rank, Encoder.__call__
    monkeypatch.setattr(Identifier, "rank", lambda *given: ranked.append(1) or rank(*given))
    monkeypatch.setattr(Encoder, "__call__", lambda *given: encoded.append(len(given[1])) or encode(*given))
    interims = [each for each in streamed(whovox, samples_of(JOHN)[: 14 * RATE]) if not each.final]
    assert len(interims) > 22
    assert {best(each) for each in interims} == {"john"}
    assert len(ranked) < len(interims) / 2
    assert sum(encoded) < 5 * 1400
