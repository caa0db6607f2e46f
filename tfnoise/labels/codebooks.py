"""Tensor labels from images: base, shape, scrambling and range (Niihara and Mori, section 3.2)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from PIL import Image

from tfnoise.runtime.errors import UserError
from tfnoise.settings.targets import GREY, SHAPES, Target

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # BT.601
_NOISE_SIGMA = 32
_LEAST_POWER = 0.5  # of the least distance, which no power of a tree is below
_NOISE_ROUNDS = {"noise": 1, "noise20": 20}
_NOISE, _KEY, _PATTERNS = range(3)  # independent streams of one seed


@dataclass(frozen=True)
class ClassImages:
    """What a target needs to know of one class's training images, in its colour space and on a scale of 0 to 255."""

    base: np.ndarray  # [H, W, C] at the dataset's size
    mean: float = 0.0  # of all their pixels; only range 3 reads these two
    deviation: float = 1.0


def in_colour_space(pixels: np.ndarray, target: Target) -> np.ndarray:
    """[..., 3] RGB as float32 with the target's channels."""
    return pixels.astype(np.float32) if target.shape[2] == 3 else (pixels @ _LUMA)[..., None]


def image_label(target: Target, images: ClassImages, label: int, seed: int) -> np.ndarray:
    """One class's label. The random draws do not depend on the range, so a family's three ranges share them."""
    pixels = resized(images.base, target)
    if target.scrambling == "cipher":
        encryptor = cipher(seed).encryptor()
        pixels = np.frombuffer(encryptor.update(pixels.tobytes()) + encryptor.finalize(), np.uint8).reshape(
            target.shape
        )
    values = pixels.astype(np.float64)
    random = np.random.default_rng([seed, _NOISE, label])
    for _ in range(_NOISE_ROUNDS.get(target.scrambling, 0)):
        values = (values + random.normal(0, _NOISE_SIGMA, target.shape)).clip(0, 255)
    centre, scale = {1: (0, 1), 2: (128, 128), 3: (images.mean, max(images.deviation, 1))}[target.value_range]
    return ((values - centre) / scale).astype(np.float32)


def resized(base: np.ndarray, target: Target) -> np.ndarray:
    """A base image as bytes in the target's shape."""
    planes = [
        Image.fromarray(plane).resize(target.shape[1::-1], Image.Resampling.BILINEAR)
        for plane in np.moveaxis(base.astype(np.float32), -1, 0)
    ]
    return np.stack([np.asarray(plane) for plane in planes], axis=-1).round().clip(0, 255).astype(np.uint8)


def cipher(seed: int) -> Cipher[modes.CBC]:
    """It scrambles and protects nothing: anyone with the seed has the key."""
    random = np.random.default_rng([seed, _KEY])
    return Cipher(algorithms.AES(random.bytes(16)), modes.CBC(random.bytes(16)))


def hierarchy_labels(distances: np.ndarray, seed: int) -> np.ndarray:
    """Noise images whose squared errors are in proportion to the classes' distances, by classical scaling.

    That is exact for a tree whose classes are equally deep. They spread as widely as `Crypt_Gs2`'s.
    """
    centred = distances - distances.mean(axis=0)
    powers, axes = np.linalg.eigh(centred.mean(axis=1, keepdims=True) - centred)
    # Without its negative part a graph can put two classes in one place, so no axis is left without some power.
    powers = powers.clip(_LEAST_POWER * distances[distances > 0].min())
    # The symmetric root, as LAPACK builds differ in the axes that they give for equal powers
    places = (axes * np.sqrt(powers)) @ axes.T
    patterns, signs = np.linalg.qr(np.random.default_rng([seed, _PATTERNS]).normal(size=(np.prod(GREY), len(places))))
    labels = (places - places.mean(axis=0)) @ (patterns * np.sign(signs.diagonal())).T
    return (labels / (labels.std() * 3**0.5)).astype(np.float32).reshape(-1, *GREY)


def check_shape(codebook: np.ndarray, classes: int) -> None:
    shapes = [(classes, *shape) for shape in SHAPES]
    if codebook.shape not in shapes:
        raise UserError(f"The codebook has shape {codebook.shape}. For this dataset it must be one of {shapes}.")


def check_distinct(codebook: np.ndarray, classes: Sequence[str]) -> None:
    first: dict[bytes, str] = {}
    for name, label in zip(classes, codebook, strict=True):
        if not np.isfinite(label).all():
            raise UserError(f"The label of class {name} has NaN or infinite values.")
        twin = first.setdefault((label + 0.0).tobytes(), name)  # adding 0 turns -0 into 0
        if twin != name:
            raise UserError(
                f"Classes {twin} and {name} have equal labels, so no network could tell them apart. "
                "Choose another --target or --seed, or mend the images, recordings or array that they come from."
            )


def closest_pair(codebook: np.ndarray) -> tuple[int, int, float]:
    """The two classes whose labels are nearest, and the mean squared error between them."""
    flat = codebook.reshape(len(codebook), -1).astype(np.float64)
    flat -= flat.mean(axis=0)
    lengths = np.square(flat).sum(axis=1)
    squared = lengths[:, None] + lengths - 2 * flat @ flat.T
    np.fill_diagonal(squared, np.inf)
    one, other = sorted(map(int, np.unravel_index(squared.argmin(), squared.shape)))
    return one, other, float(np.square(flat[one] - flat[other]).mean())


def entropy(codebook: np.ndarray) -> float:
    """The mean over labels of the entropy, in bits, of a label's values in 256 equal bins across its range."""
    shares = np.array([np.histogram(label.astype(np.float64), 256)[0] / label.size for label in codebook])
    return float((shares * np.log2(1 / np.where(shares > 0, shares, 1))).sum(axis=1).mean())
