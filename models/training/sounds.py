"""Other voices, rooms and sounds, made from a few recordings. Everything here is samples at 16 kHz."""

from collections.abc import Sequence

import numpy as np
import soxr
from scipy import signal

from whovox.models.arrays import Floats
from whovox.models.fbank import RATE

ROOM_COLOUR_DB = 4  # how unevenly measured rooms carry each half octave


def one_of(sounds: Sequence[Floats], rng: np.random.Generator) -> Floats:
    return sounds[int(rng.integers(len(sounds)))]


def at_speed(samples: Floats, speed: float) -> Floats:
    """Played faster or slower, which moves pitch and formants together: in effect, another person."""
    played: Floats = samples if speed == 1 else soxr.resample(samples, RATE * speed, RATE)
    return played


def room(measured: Sequence[Floats], rng: np.random.Generator) -> Floats:
    """An impulse response: a measured one, resized and damped, or direct sound with reflections and a tail."""
    time = np.arange(RATE) / RATE
    if measured and rng.random() < 0.35:
        response = at_speed(one_of(measured, rng), rng.uniform(0.7, 1.5))
        response = response[max(0, int(np.abs(response).argmax()) - 16) :][: len(time)]
        response = response * np.exp(-time[: len(response)] * rng.exponential(1.5))
    else:
        decay = 6.9 / np.exp(rng.uniform(np.log(0.2), np.log(1.8)))
        hiss = rng.standard_normal(len(time))
        low = signal.lfilter(*signal.butter(1, rng.uniform(300, 4000), fs=RATE), hiss)
        response = low * np.exp(-time * decay) + (hiss - low) * np.exp(-time * decay * rng.uniform(1, 2))
        response[: rng.integers(16, 200)] = 0
        response /= np.linalg.norm(response)
        early = rng.integers(8, 500, rng.integers(2, 12))
        response[early] += rng.normal(0, 0.3, len(early))
        response[0] = 10 ** (rng.uniform(-14, 9) / 20)
    return np.asarray(response / np.linalg.norm(response), np.float32)


def in_room(samples: Floats, response: Floats) -> Floats:
    wet: Floats = signal.fftconvolve(samples, response)[: len(samples)]
    return wet


def coloured_noise(size: int, rng: np.random.Generator) -> Floats:
    """Steady noise, anywhere from white to brown."""
    spectrum = np.fft.rfft(rng.standard_normal(size))
    noise = np.fft.irfft(spectrum * (np.fft.rfftfreq(size, 1 / RATE) + 30) ** -rng.uniform(0, 1), size)
    return np.asarray(0.05 * noise / noise.std(), np.float32)


def tones(size: int, rng: np.random.Generator) -> Floats:
    """Beeps, hums, sweeps or a tune: up to three parts, each a run of notes of one timbre."""
    sound = 10 ** rng.uniform(-5, -2) * rng.standard_normal(size)
    for _ in range(rng.integers(1, 4)):
        note_size = int(RATE * np.exp(rng.uniform(np.log(0.1), np.log(4))))
        note, since = np.divmod(np.arange(size), note_size)
        semitones = rng.integers(-7, 8, note[-1] + 1)[note] * rng.integers(2)
        semitones = semitones + since / note_size * rng.normal(0, 12) * (rng.random() < 0.2)
        pitch_hz = np.exp(rng.uniform(np.log(50), np.log(3000))) * 2 ** (semitones / 12)
        phase = 2 * np.pi * np.cumsum(pitch_hz) / RATE
        envelope = np.exp(-since / note_size * rng.choice([0, 1, 5])) * (since < note_size * rng.uniform(0.5, 1.5))
        slope = rng.uniform(0.5, 2)
        for harmonic in range(1, rng.choice([1, 4, 20]) + 1):
            sound += envelope * (harmonic * pitch_hz < RATE / 2) * np.sin(harmonic * phase) / harmonic**slope
    return np.asarray(0.05 * sound, np.float32)


def by_telephone(samples: Floats, rng: np.random.Generator) -> Floats:
    """Through an 8 kHz line of 300 to 3,400 Hz, with about as much noise as µ-law adds."""
    line = signal.butter(4, (300, 3400), "bandpass", fs=8000, output="sos")
    narrow = signal.sosfilt(line, soxr.resample(samples, RATE, 8000))
    narrow += (0.013 * np.abs(narrow) + 7e-5) * rng.standard_normal(len(narrow))
    heard: Floats = soxr.resample(narrow.astype(np.float32), 8000, RATE)
    return heard


def from_afar(samples: Floats, room_number: int, rng: np.random.Generator) -> Floats:
    """In a made-up room, over steady noise. Its number fixes the room and the noise, but not the seat."""
    fixed = np.random.default_rng(room_number)
    hz = [0, *np.geomspace(100, 7000, 12), RATE / 2]
    colour = signal.firwin2(257, hz, 10 ** (fixed.normal(0, ROOM_COLOUR_DB, len(hz)) / 20), fs=RATE)
    wet = in_room(samples, signal.fftconvolve(at_speed(room((), fixed), rng.uniform(0.8, 1.25)), colour))
    noise = np.resize(coloured_noise(4 * RATE, fixed), len(samples))
    return np.asarray(wet + noise * wet.std() / noise.std() * 10 ** (-rng.uniform(10, 25) / 20), np.float32)
