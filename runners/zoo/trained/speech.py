"""Synthesises short spoken sentences as Whisper's log-mel spectrograms, with a source-filter model of the voice.

The voice has only vowels, w, y, r and l, but Whisper can make out its words.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

BANDS, FRAMES = 80, 3000  # a frame is 10 ms
_BANDWIDTHS = (80, 100, 150, 250, 300)  # of the formants, in Hz
_UPPER_FORMANTS = (3400, 4400)
_PAUSE = 45  # frames between sentences


@dataclass(frozen=True)
class _Phone:
    formants: tuple[int, int, int]  # in Hz
    frames: int
    voice: float = 1.0  # its amplitude


_PHONES = {
    "i": _Phone((290, 2250, 2950), 12),
    "I": _Phone((400, 1950, 2550), 8),
    "e": _Phone((500, 1900, 2550), 12),
    "E": _Phone((580, 1750, 2500), 11),
    "a": _Phone((730, 1180, 2500), 14),
    "O": _Phone((600, 900, 2550), 14),
    "U": _Phone((400, 850, 2350), 8),
    "u": _Phone((310, 1000, 2250), 13),
    "@": _Phone((550, 1280, 2450), 7),
    "R": _Phone((460, 1300, 1600), 13),
    "r": _Phone((370, 1100, 1450), 8, 0.7),
    "w": _Phone((290, 620, 2200), 9, 0.5),
    "y": _Phone((260, 2200, 3050), 9, 0.5),
    "l": _Phone((350, 1000, 2800), 8, 0.55),
}


def spectrogram(sentences: Sequence[str], pitch: float) -> np.ndarray:
    """Return [BANDS, FRAMES]. A sentence has a letter of `_PHONES` for each sound, and `pitch` is in Hz."""
    silence = np.zeros((_PAUSE, BANDS))
    power = np.concatenate([part for sentence in sentences for part in (silence, _power(sentence, pitch))])
    power = np.pad(power, [(0, FRAMES - len(power)), (0, 0)])
    levels = np.log10(np.maximum(10 * power / power.max(), 1e-7))  # Whisper keeps eight decades
    return (np.round((levels.T + 4) * 64) / 256).astype(np.float32)  # so that no libm's last digit shows


def _power(sentence: str, pitch: float) -> np.ndarray:
    """Return each frame's power in each band."""
    phones = [_PHONES[letter] for letter in sentence.replace(" ", "")]
    frames = [phone.frames for phone in phones[:-2]] + [phone.frames * 3 // 2 for phone in phones[-2:]]

    def track(values: Sequence[float], glide: int) -> np.ndarray:
        window = np.hanning(glide + 2)[1:-1]
        held = np.pad(np.repeat(values, frames), glide // 2, mode="edge")
        return np.convolve(held, window / window.sum(), mode="valid")[:, None]

    hertz, time = _band_centres(), np.linspace(0, 1, sum(frames))[:, None]
    formants: list[np.ndarray | int] = [
        *(track([phone.formants[n] for phone in phones], 11) for n in range(3)),
        *_UPPER_FORMANTS,
    ]
    power = np.square(track([phone.voice for phone in phones], 5)) / (1 + np.square(hertz / 600))
    for formant, bandwidth in zip(formants, _BANDWIDTHS, strict=True):
        power = power / (np.square(1 - np.square(hertz / formant)) + np.square(hertz * bandwidth / np.square(formant)))
    fundamental = pitch * (1.15 - 0.35 * time + 0.06 * np.sin(14 * time))
    harmonics = 1 + 0.95 * np.cos(2 * np.pi * hertz / fundamental) / (1 + (hertz / 1500) ** 4)
    return power * harmonics * np.square(np.minimum(np.minimum(20 * time, 8 * (1 - time)), 1))


def _band_centres() -> np.ndarray:
    """Return them in Hz, on Slaney's mel scale up to 8 kHz. It is linear below 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / step, BANDS + 2)[1:-1]
    return np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
