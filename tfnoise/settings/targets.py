"""The names of the tensor labels, each a row of four independent choices (Niihara and Mori, section 3.2)."""

from dataclasses import dataclass
from typing import Literal

GREY, RGB, LARGE = (64, 64, 1), (64, 64, 3), (112, 112, 1)
SHAPES = (GREY, RGB, LARGE)


@dataclass(frozen=True)
class Target:
    base: Literal["sample", "mean", "flat"]
    shape: tuple[int, int, int]
    scrambling: Literal["none", "noise", "noise20", "cipher"]
    value_range: int  # 1: 0 to 255; 2: -1 to 1; 3: standardised by the class's pixels


IMAGE_TARGETS = {
    f"{family}{value_range}": target
    for value_range in (1, 2, 3)
    for family, target in {
        "Crypt_Gs": Target("sample", GREY, "cipher", value_range),
        "Crypt_Ga": Target("mean", GREY, "cipher", value_range),
        "Crypt_Rs": Target("sample", RGB, "cipher", value_range),
        "Gray_s": Target("sample", GREY, "none", value_range),
        "Gray_a": Target("mean", GREY, "none", value_range),
        "Noisy_Gs": Target("sample", GREY, "noise", value_range),
        "Noisy_Ga": Target("mean", GREY, "noise", value_range),
        "Noise_G": Target("flat", GREY, "noise", value_range),
        "Noisy2_Gs": Target("sample", GREY, "noise20", value_range),
        "Noisy2_Ga": Target("mean", GREY, "noise20", value_range),
        "Noise2_G": Target("flat", GREY, "noise20", value_range),
        "Noisy2_Rs": Target("sample", RGB, "noise20", value_range),
        "Noise2_Rs": Target("flat", RGB, "noise20", value_range),
        "RGB64_s": Target("sample", RGB, "none", value_range),
        "G112_s": Target("sample", LARGE, "none", value_range),
    }.items()
}
SPEECH_TARGETS = ("Speech", "Shuffle")
HIERARCHY_TARGET = "Hierarchy"  # ours; the rest are the paper's
TARGET_NAMES = ("Category", *SPEECH_TARGETS, *sorted(IMAGE_TARGETS), HIERARCHY_TARGET)
MOST_DRAWN = 10  # classes whose labels a decoder learns to draw whole, before it sees an image
