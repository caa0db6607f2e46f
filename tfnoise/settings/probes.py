"""The settings of the commands that measure a model or a set of labels."""

from dataclasses import dataclass
from fractions import Fraction

from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import (
    DINOV2_WEIGHTS,
    IMAGENET_WEIGHTS,
    POSITIVE,
    SIDE,
    Role,
    at_least,
    comma_list,
    plugin_setting,
    setting,
)
from tfnoise.settings.choices import ATTACKS, LOSSES, METRICS, NORMS
from tfnoise.settings.data import DataSettings, NoiseSettings

_OUT_DIR_HELP = "Folder for the results. Default: under probes/ in the run, or under runs/ for another model."
_NORM_SPELLINGS = {"inf": "linf", "2": "l2"}


@dataclass(frozen=True, kw_only=True)
class ModelSettings(DataSettings):
    model_dir: str | None = setting(
        None, f"A run, a SavedModel, a .keras file, or ImageNet weights such as {IMAGENET_WEIGHTS}.", role=Role.MODEL
    )
    classes: str | None = setting(
        None,
        "Names, or new names, for the model's classes: in output order, with commas, or a file with one on each line.",
        is_list=True,
    )
    input_range: str | None = setting(
        None, "For a model not made by tfnoise: the pixels that it expects, such as 0,1 or 0,255 or -1,1.", is_list=True
    )
    plugin: tuple[str, ...] = plugin_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_model()

    def _check_model(self) -> None:
        if not self.model_dir:
            raise UserError(f"Give --model_dir: a run, a SavedModel, a .keras file or {IMAGENET_WEIGHTS}.")


@dataclass(frozen=True, kw_only=True)
class AttackSettings(ModelSettings):
    attack: str = setting("auto", "The attack. auto is the worst case over several.", choices=ATTACKS)
    epsilon: str | None = setting(
        None,
        "Sizes of the change to pixels in [0, 1], with commas. Default: 2/255,8/255; in L2, 0.25,0.5; for gap, 10/255.",
        is_list=True,
    )
    norm: str = setting("linf", "How a change's size is measured.", choices=NORMS)
    targeted: bool = setting(False, "Aim at a seeded, random wrong class.")
    loss: str | None = setting(
        None,
        "The loss that the attack raises; own is the run's training loss. Default: ce for fgsm and bim, else margin.",
        choices=LOSSES,
    )
    steps: int | None = setting(
        None, "Steps or queries. Default: bim 5, pgd 20, apgd 100, square 5000, gap 1000.", limit=at_least(1)
    )
    step_size: float | None = setting(
        None, "For bim and pgd: a step as a share of ε. Default: bim 1 / steps, pgd 2.5 / steps.", limit=POSITIVE
    )
    limit: int = setting(1000, "Most test images to attack, chosen by the seed.", limit=at_least(1))
    labels: str | None = setting(None, "A label set to score against, or none. Default: the run's.")
    perturbation: str | None = setting(
        None, "For gap: a saved perturbation.npy to try, in place of training one.", role=Role.FILE
    )
    save: bool = setting(False, "Keep the adversarial images, as .npy files.")
    out_dir: str | None = setting(None, _OUT_DIR_HELP, role=Role.PLACE)

    def __post_init__(self) -> None:
        object.__setattr__(self, "norm", _NORM_SPELLINGS.get(str(self.norm).lower(), self.norm))
        super().__post_init__()
        ATTACKS.refuse_idle_flags(self, "attack")
        if self.attack == "gap" and (self.targeted or self.norm != "linf" or len(self.epsilons) > 1):
            raise UserError("gap is untargeted, in L∞, and takes one --epsilon.")
        if self.norm == "linf" and (largest := self.epsilons[-1]) >= 1:
            raise UserError(
                f"--epsilon={largest:g} would allow any image, as pixels are in [0, 1]. Did you mean {largest:g}/255?"
            )
        if self.epsilons[0] < 0:
            raise UserError(f"--epsilon must not be negative, but is {self.epsilon}.")

    @property
    def epsilons(self) -> list[float]:
        """From small to large."""
        default = "10/255" if self.attack == "gap" else "2/255,8/255" if self.norm == "linf" else "0.25,0.5"
        text = default if self.epsilon is None else str(self.epsilon)
        try:
            parts = (word.partition("/") for word in text.split(","))
            return sorted({float(Fraction(above) / Fraction(below if bar else 1)) for above, bar, below in parts})
        except (ValueError, ZeroDivisionError, OverflowError) as error:
            raise UserError(f"--epsilon must be numbers with commas, as in 0.01,8/255, but is {text}.") from error


@dataclass(frozen=True, kw_only=True)
class SimilaritySettings(ModelSettings):
    model_dir: str | None = setting(
        None,
        "Models to compare with the reference, with commas; or .npy files of [samples, features].",
        role=Role.MODEL,
        is_list=True,
    )
    reference: str | None = setting(
        None, "A model or a .npy file. A model on its own gets only its class geometry.", role=Role.MODEL
    )
    metric: str = setting("pwcca", "The distance between two representations.", choices=METRICS)
    layers: str | None = setting(
        None,
        "Layers to compare, with commas; REFERENCE_LAYER:MODEL_LAYER where names differ. Default: all in common.",
        is_list=True,
    )
    limit: int | None = setting(
        None, "Most training images to use. Default: 3600, or all rows of a .npy file.", limit=at_least(4)
    )
    hierarchy: str | None = setting(
        None, "For class geometry: a child,parent file. Default: the built-in WordNet.", role=Role.FILE
    )
    out_dir: str | None = setting(None, _OUT_DIR_HELP, role=Role.PLACE)

    def _check_model(self) -> None:
        if not self.reference:
            raise UserError("Give --reference, and as --model_dir the models or .npy files to compare with it.")

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(filter(None, comma_list(self.model_dir or ""))))


@dataclass(frozen=True, kw_only=True)
class AuditSettings(NoiseSettings):
    plugin: tuple[str, ...] = plugin_setting()
    model_dir: str | None = setting(
        None,
        "A run, pretrained weights, a .keras file or FILE.py:NAME whose features judge the labels; or none, to train "
        f"on the images themselves. Default: {DINOV2_WEIGHTS}, with trained networks too where it is weak.",
        role=Role.MODEL,
    )
    network_size: int | None = setting(
        None, "Side at which the judge sees the images. Default: 224, or less for a large dataset.", limit=SIDE
    )
    flip: bool | None = setting(None, "Let a judge that is trained here mirror images. Default: as for train.")
    out_dir: str | None = setting(
        None, "Folder for issues.csv and report.html. Default: audits/DATASET.", role=Role.PLACE
    )
