"""What a terminal holds and reports, against a model of a server whose connection breaks at any moment."""

from collections import deque

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from whovox.bus.link import MOST_STREAMS, PIECE_FRAMES, End, Lost, Piece, Start
from whovox.bus.messages import Block, Close, Format, Gap, Open, Packet, Verdict
from whovox.runners.network.ledger import Ledger

FORMAT = Format("packets", 16_000, 160)


def opening(stream="a", live=True):
    return Open(stream=stream, format=FORMAT, source=stream, live=live)


def segment(index, stream="a", packets=3):
    """Segment k starts at 100 k seconds."""
    start = 10_000 * index
    fields = {"stream": stream, "frames": 48, "payload": b"", "speech": b"", "segment": start}
    return [Packet(offset=start + 48 * at, last=at == packets - 1, **fields) for at in range(packets)]


def answer(message):
    """Every packet is a turn."""
    stream = str(message.stream)
    match message:
        case Piece(offset=offset, segment=segment, last=last):
            times = {"start": offset / 100, "end": (offset + 48) / 100}
            return [Verdict(stream=stream, source="", status="unknown", segment=segment, last=last, **times)]
        case Lost():
            return [Gap(stream=stream, start=message.start, end=message.end, cause=message.cause)]
        case End():
            return [Close(stream=stream)]
    return []


def drained(ledger):
    told = []
    while answers := [each for message in ledger.unsent() for each in answer(message)]:
        told += [news for each in answers for news in ledger.settle(each)]
    return told


def filled(messages, hold_s=1200):
    ledger = Ledger(hold_s)
    for message in messages:
        ledger.put(message)
    return ledger


@given(st.lists(st.sampled_from(["put", "put", "send", "send", "answer", "answer", "break"]), max_size=150))
def test_every_answer_is_told_once_however_the_connection_breaks(steps):
    gap = Gap(stream="a", start=150, end=160, cause="overflow")
    streams = [opening(), opening("b"), *segment(0), *segment(0, "b"), *segment(1), gap, *segment(2), *segment(1, "b")]
    streams += [Close(stream="a"), Close(stream="b")]
    ledger, coming, in_flight, told = Ledger(1200), deque(streams), deque(), []
    for step in steps:
        if step == "put" and coming:
            ledger.put(coming.popleft())
        elif step == "send" and (message := next(ledger.unsent(), None)):
            in_flight += answer(message)
        elif step == "answer" and in_flight:
            told += ledger.settle(in_flight.popleft())
        elif step == "break":
            in_flight.clear()
            ledger.rewind()
    ledger.rewind()
    for message in coming:
        ledger.put(message)
    told += drained(ledger)
    assert sorted(told, key=lambda each: each.stream) == sorted(drained(filled(streams)), key=lambda each: each.stream)
    assert len(told) == len(streams) - 2 and not len(ledger)


def test_twenty_minutes_are_held_and_then_the_oldest_become_one_gap():
    ledger = filled([opening(), *(packet for index in range(50) for packet in segment(index, packets=50))])
    assert not ledger.shed() and ledger.has_room()
    for index in range(50, 53):
        for packet in segment(index, packets=50):
            ledger.put(packet)
        assert ledger.shed()
    gap, *verdicts = drained(ledger)
    assert (gap.start, gap.end, len(verdicts), verdicts[0].start) == (0, 224, 2500, 300)


def test_a_recording_waits_rather_than_lose_anything():
    ledger = filled([opening(live=False), *segment(0, packets=50)[:-1]], hold_s=10)
    assert ledger.has_room()  # or the segment would never end
    ledger.put(segment(0, packets=50)[-1])
    assert not ledger.shed() and not ledger.has_room()
    assert len(drained(ledger)) == 50 and ledger.has_room()


def test_streams_that_ended_in_an_outage_take_turns():
    names = [str(at) for at in range(3 * MOST_STREAMS)]
    calls = [each for name in names for each in (opening(name), *segment(0, name), Close(stream=name))]
    assert sum(isinstance(each, Start) for each in filled(calls).unsent()) == MOST_STREAMS
    assert sorted(each.stream for each in drained(filled(calls)) if isinstance(each, Close)) == sorted(names)
    _, refusal = filled(map(opening, names[:MOST_STREAMS])).put(opening("one more"))
    assert "streams at once" in refusal.error


def test_unquantized_frames_travel_in_pieces():
    frames = np.arange(200, dtype=np.float32).reshape(100, 2)
    _, *pieces = filled([opening(), Block(stream="a", offset=7, data=frames, segment=7, last=True)]).unsent()
    assert [(each.offset, each.last) for each in pieces] == [(7, False), (7 + PIECE_FRAMES, False), (103, True)]
    assert b"".join(each.payload for each in pieces) == frames.tobytes()
