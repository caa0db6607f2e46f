"""Chen et al.'s (2021) labels: the mel spectrogram of each class's spoken name."""

import math
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tfnoise.labels.hierarchies import readable
from tfnoise.labels.names import ClassIndex
from tfnoise.runtime.errors import UserError, listed
from tfnoise.storage.files import slug

RATE, BANDS, FRAMES = 22_050, 64, 64
_TOP_HERTZ, _HOP, _WINDOW, _FLOOR_DB = 8000, 256, 1024, -80
_SILENCE = 0.01  # of the peak
_MAX_SECONDS = 30
_WORDS_A_MINUTE = "85"  # so slow that one word fills the 64 frames, as in Chen's labels


def speech_labels(classes: Sequence[str], recordings: Path | None) -> np.ndarray:
    """[K, 64, 64, 1] in dB from -80 to 0: rows are bands from low to high, columns are time."""
    if recordings:
        sounds = [_read_wav(path) for path in recording_files(classes, recordings)]
    else:
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
            files = [Path(folder) / f"{index}.wav" for index in range(len(classes))]
            list(pool.map(_speak, classes, files))
            sounds = [
                _read_wav(path, f"The spoken name of {name!r}") for name, path in zip(classes, files, strict=True)
            ]
    return np.stack([mel_spectrogram(sound) for sound in sounds])[..., None]


def shuffled(labels: np.ndarray, seed: int) -> np.ndarray:
    """Each class's frames in an order of its own, as in Chen's published `Shuffle` labels."""
    random = np.random.default_rng(seed)
    return np.stack([label[:, random.permutation(FRAMES)] for label in labels])


def recording_files(classes: Sequence[str], folder: Path) -> list[Path]:
    files = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".wav")
    index = ClassIndex([path.stem for path in files])
    # A class such as `T-shirt/top` cannot be a file's name as it stands.
    places = [next((at for at in map(index.find, (name, slug(name))) if at is not None), None) for name in classes]
    if missing := [f"{slug(name)}.wav" for name, place in zip(classes, places, strict=True) if place is None]:
        raise UserError(f"{folder} lacks a recording for each class: {listed(missing, 20)}.")
    return [files[place] for place in places if place is not None]


def mel_spectrogram(sound: np.ndarray) -> np.ndarray:
    """[bands, frames] of a mono sound at `RATE`, less its leading and trailing silence.

    A short sound is padded with silence. A long one gets a longer hop: cut short, two names could become one.
    """
    audible = np.flatnonzero(np.abs(sound) >= _SILENCE * np.abs(sound).max())
    sound = sound[audible[0] : audible[-1] + 1]
    hop = max(_HOP, math.ceil(len(sound) / FRAMES))
    padded = np.pad(sound, (_WINDOW // 2, FRAMES * hop + _WINDOW - len(sound)))
    frames = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW)[::hop][:FRAMES]
    power = _mel_filters() @ np.square(np.abs(np.fft.rfft(frames * np.hanning(_WINDOW + 1)[:-1]))).T
    return (10 * np.log10(np.maximum(power / power.max(), 10 ** (_FLOOR_DB / 10)))).astype(np.float32)


def _mel_filters() -> np.ndarray:
    """Slaney's triangles of equal area: the scale is linear up to 1 kHz, which is 15 mel, and logarithmic above."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(_TOP_HERTZ / 1000) / log_step, BANDS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * log_step))
    hertz = np.fft.rfftfreq(_WINDOW, 1 / RATE)
    return np.stack(
        [
            np.interp(hertz, corners, [0, 2 / np.ptp(corners), 0])
            for corners in np.lib.stride_tricks.sliding_window_view(edges, 3)
        ]
    )


def _speak(name: str, path: Path) -> None:
    program = shutil.which("espeak-ng")
    if program is None:
        raise UserError(
            "Speech labels need espeak-ng, which is not installed (apt install espeak-ng, or brew install espeak-ng). "
            "Or record the names yourself and give the folder of CLASS.wav files as --speech_dir."
        )
    text = readable(name).replace("_", " ").replace("/", " ")
    # The name goes in by standard input, where it cannot be taken for an option.
    spoken = subprocess.run(
        [program, "-b", "1", "-s", _WORDS_A_MINUTE, "-w", str(path), "--stdin"],
        input=f"{text}\n".encode(),
        capture_output=True,
    )
    if spoken.returncode or not path.exists():
        raise UserError(f"espeak-ng could not speak {name!r}: {spoken.stderr.decode(errors='replace').strip()}")


def _read_wav(path: Path, what: str | None = None) -> np.ndarray:
    from scipy.io import wavfile  # slow to import, and only these labels need them
    from scipy.signal import resample_poly

    what = what or str(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # about chunks of metadata
            rate, samples = wavfile.read(path)
    except Exception as error:  # a cut-off file fails in several ways
        raise UserError(f"{what} is not a readable WAV file: {error}") from error
    if len(samples) > _MAX_SECONDS * rate:
        raise UserError(f"{what} is longer than the limit of {_MAX_SECONDS} seconds. It should hold one spoken name.")
    if not len(samples) or samples.min() == samples.max():
        raise UserError(f"{what} is silent. Give a recording of each class's name in --speech_dir.")
    mono = samples.astype(np.float64).reshape(len(samples), -1).mean(axis=1) - (128 if samples.dtype == np.uint8 else 0)
    return resample_poly(mono, RATE, rate)
