"""The name, default, help and limits of each setting for data and training. Flags are made from these classes."""

import dataclasses
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from tfnoise.errors import UserError, choose
from tfnoise.labels.targets import HIERARCHY_TARGET, TARGET_NAMES

MODELS = ("fast", "vgg19", "resnet20", "resnet110", "resnet50", "densenet121", "vgg19_imagenet")
RECIPES = ("fast", "accurate", "cifar", "imagenet")
NOISES = ("uniform", "wordnet", "hierarchy", "pair", "matrix")
NOISE_FLAGS = {  # and the noises that each goes with
    "noise_rate": ("uniform", "wordnet", "hierarchy", "pair"),
    "clusters": ("wordnet", "hierarchy"),
    "hierarchy": ("wordnet", "hierarchy", "pair"),
    "matrix": ("matrix",),
}
PRECISIONS = ("float32", "bfloat16", "float16")
MODES = ("features", "full", "scratch")
IMAGENET_WEIGHTS = "hf:timm/resnet50.tv_in1k"
SMALLEST_IMAGE, LARGEST_IMAGE = 8, 1024

S = TypeVar("S", bound="Settings")
Limit = tuple[Callable[[Any], bool], str]
FRACTION: Limit = (lambda value: 0 <= value <= 1, "a fraction from 0 to 1, such as 0.2 for 20%")
HELD_OUT: Limit = (lambda value: 0 <= value < 1, "a fraction from 0 to below 1, such as 0.2 for 20%")
SHARE: Limit = (lambda value: 0 < value <= 1, "a fraction above 0 and at most 1, such as 0.2 for 20%")
POSITIVE: Limit = (lambda value: 0 < value < float("inf"), "above 0")
SIDE: Limit = (lambda side: SMALLEST_IMAGE <= side <= LARGEST_IMAGE, f"from {SMALLEST_IMAGE} to {LARGEST_IMAGE}")


def idle_noise_flags(noise: str | None, target: str = "") -> list[str]:
    """Those that neither this noise nor this target reads."""
    targets_own = "hierarchy" if target.lower() == HIERARCHY_TARGET.lower() else None
    return [name for name, kinds in NOISE_FLAGS.items() if noise not in kinds and name != targets_own]


def at_least(low: int) -> Limit:
    return (lambda value: value >= low, f"at least {low}")


def setting(default: Any, help: str, *, choices: Collection[str] = (), limit: Limit | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": help, "choices": choices, "limit": limit})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every command takes. Settings that hold a path accept a `Path` too."""

    seed: int = setting(0, "Seed of every random choice.", limit=(lambda n: 0 <= n < 2**31, "from 0 to 2**31 - 1"))
    data_dir: str | None = setting(None, "Where baked data lives. Default: $TFNOISE_DATA_DIR, else your cache folder.")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, os.PathLike):
                value = os.fspath(value)
            if value == "" and field.default is None:  # lets `--source=` undo a flag file's value
                value = None
            if value is not None and field.metadata["choices"]:
                value = choose(value, field.metadata["choices"], f"--{field.name}")
            if value is not None and field.metadata["limit"]:
                holds, expected = field.metadata["limit"]
                if not holds(value):
                    raise UserError(f"--{field.name} must be {expected}, but is {value}.")
            object.__setattr__(self, field.name, value)

    def recast(self, kind: type[S], **changes: Any) -> S:
        """Settings of another kind, with the values that the two kinds share."""
        shared = {field.name for field in dataclasses.fields(kind)} & vars(self).keys()
        return kind(**{name: getattr(self, name) for name in shared} | changes)

    @property
    def data_folder(self) -> Path:
        folder = self.data_dir or os.environ.get("TFNOISE_DATA_DIR") or platformdirs.user_cache_dir("tfnoise")
        return absolute(folder)


def absolute(path: str | Path) -> Path:
    """Shells leave the `~` of `--flag=~/path` as it is."""
    return Path(path).expanduser().resolve()


def comma_list(text: str) -> list[str]:
    """The values between commas, unless the whole is a path that exists."""
    is_path = os.path.exists(Path(text).expanduser())  # noqa: PTH110 - `Path.exists` fails on a name that is too long
    return [text] if is_path else [part.strip() for part in text.split(",")]


@dataclass(frozen=True, kw_only=True)
class DataSettings(Settings):
    source: str | None = setting(
        None, "Images to bake: a folder, a zip or tar archive, a CSV file, or tfds:NAME. Default: the embedded set."
    )
    dataset: str | None = setting(None, "Name of the baked dataset. Default: named after the source.")
    image_size: int | None = setting(
        None,
        "Side, in pixels, of the square that networks see. Default: the images' own size, at most 224.",
        limit=SIDE,
    )
    test_fraction: float | None = setting(
        None, "Share of the images kept for testing, if the source has no test split. Default: 0.2.", limit=HELD_OUT
    )
    skip_bad: bool = setting(False, "Leave out unreadable image files instead of stopping.")


@dataclass(frozen=True, kw_only=True)
class SubsetSettings(DataSettings):
    subset: str | None = setting(None, "Which subset to make.", choices=("imagenet100", "wikiart"))
    exclude: str | None = setting(None, "For imagenet100: a text file of WordNet ids to leave out, one on each line.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.subset or not self.source:
            raise UserError("Give --subset=imagenet100 or --subset=wikiart, and the folder of classes as --source.")


@dataclass(frozen=True, kw_only=True)
class HierarchySettings(DataSettings):
    csv: str | None = setting(None, "Where to write the child,parent file. Default: DATASET-hierarchy.csv.")
    senses: str | None = setting(None, "WordNet senses of your choice, such as crane=crane.n.05,seal=seal.n.09.")


@dataclass(frozen=True, kw_only=True)
class NoiseSettings(DataSettings):
    noise: str | None = setting(None, "Kind of simulated label noise.", choices=NOISES)
    noise_rate: float | None = setting(None, "Chance that a training label is changed.", limit=FRACTION)
    clusters: int | None = setting(
        None, "Number of clusters for wordnet and hierarchy noise. Default: one for every 20 classes.", limit=POSITIVE
    )
    hierarchy: str | None = setting(
        None, "A child,parent CSV file, or cifar100-superclasses, for hierarchy and pair noise or --target=Hierarchy."
    )
    matrix: str | None = setting(
        None, "A CSV or .npy file for matrix noise: row i holds the chance of each label for true class i."
    )
    labels: str | None = setting(None, "Name of a stored label set, to use in place of the dataset's labels.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.noise and self.labels:
            raise UserError("--noise makes new labels and --labels names stored ones. Give only one of them.")
        for name in idle_noise_flags(self.noise, getattr(self, "target", "")):
            if getattr(self, name) is not None:
                raise UserError(f"--{name} goes with --noise={'|'.join(NOISE_FLAGS[name])}.")
        if self.noise not in (None, "matrix") and self.noise_rate is None:
            raise UserError(f"--noise={self.noise} needs --noise_rate, such as --noise_rate=0.4.")
        if self.noise in ("matrix", "hierarchy") and getattr(self, self.noise) is None:
            raise UserError(f"--noise={self.noise} needs --{self.noise}=FILE.")


@dataclass(frozen=True, kw_only=True)
class LabelSettings(NoiseSettings):
    import_csv: str | None = setting(None, "A CSV file of people's labels, with an id column, to store as a label set.")
    column: str | None = setting(None, "The column of --import_csv that holds the labels. Default: label or decision.")
    csv: str | None = setting(None, "Write the label set to this file as id,clean,label.")
    png: str | None = setting(None, "Draw the transition matrix, and the class distances, to this file.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(map(bool, (self.noise, self.import_csv, self.labels))) != 1:
            raise UserError("Give one of --noise (to simulate), --import_csv (to import) or --labels (a stored set).")
        if self.column and not self.import_csv:
            raise UserError("--column goes with --import_csv.")


@dataclass(frozen=True, kw_only=True)
class CodebookSettings(NoiseSettings):
    """A codebook is made from the examples and labels that training sees, so it shares their settings."""

    target: str = setting(
        "Category",
        "What the network is trained to output: Category (one-hot), a tensor label such as Crypt_Gs2 or Speech, "
        "or your own [K, H, W, C] array as a .npy file.",
    )
    speech_dir: str | None = setting(None, "For Speech and Shuffle: a folder with CLASS.wav for each class.")
    train_fraction: float = setting(1.0, "Share of each class's training images to train on.", limit=SHARE)
    validation_fraction: float = setting(
        0.0, "Share of the training images to hold out and score, for choosing settings.", limit=HELD_OUT
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.target.lower().endswith(".npy"):
            object.__setattr__(self, "target", choose(self.target, TARGET_NAMES, "--target"))
        if self.speech_dir and self.target not in ("Speech", "Shuffle"):
            raise UserError("--speech_dir goes with --target=Speech or --target=Shuffle.")


@dataclass(frozen=True, kw_only=True)
class TargetSettings(CodebookSettings):
    npy: str | None = setting(None, "Write the codebook to this file as a [K, H, W, C] array.")
    png: str | None = setting(None, "Draw a contact sheet of the labels to this file.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target == "Category":
            raise UserError("Category is one-hot and needs no codebook. Name a tensor label, as in --target=Crypt_Gs2.")


@dataclass(frozen=True, kw_only=True)
class RunSettings(CodebookSettings):
    """What `train` and `transfer` share."""

    epochs: float | None = setting(None, "Passes over the training images. Default: the recipe's.", limit=POSITIVE)
    steps: int | None = setting(None, "Updates to make, whatever the epochs and the amount of data.", limit=at_least(1))
    batch_size: int | None = setting(
        None, "Images in one update, over all devices. Default: the recipe's.", limit=at_least(2)
    )
    micro_batch: int | None = setting(
        None, "Most images in one pass on one device. Default: what fits in about 5 GB.", limit=at_least(2)
    )
    learning_rate: float | None = setting(None, "Peak learning rate. Default: the recipe's.", limit=POSITIVE)
    flip: bool = setting(True, "Mirror training images. Use --noflip for text, digits and the like.")
    robust: bool = setting(False, "Give less weight to labels that the network finds unlikely, as they may be wrong.")
    precision: str | None = setting(
        None, "Arithmetic for training. Default: the fastest that the device has natively.", choices=PRECISIONS
    )
    xla: bool | None = setting(None, "Compile the gradient with XLA. Default: on GPUs only.")
    checkpoint_seconds: float = setting(30.0, "Least time between checkpoints.", limit=at_least(0))
    run_dir: str | None = setting(None, "Folder for the run. Default: under runs/, named after the settings.")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(RunSettings):
    model: str = setting("fast", "The network.", choices=MODELS)
    recipe: str | None = setting(
        None, "Optimiser, schedule and augmentation. Default: the one made for the network.", choices=RECIPES
    )


@dataclass(frozen=True, kw_only=True)
class TransferSettings(RunSettings):
    model_dir: str = setting(IMAGENET_WEIGHTS, "The run or ImageNet weights to start from.")
    mode: str = setting(
        "features", "Train a new head on the frozen backbone, all weights, or the network from nothing.", choices=MODES
    )
    learning_rate: float | None = setting(
        None, "Adam's peak rate. Default: chosen on images held out of the training set.", limit=POSITIVE
    )
    network_size: int | None = setting(
        None,
        "Side at which the network sees the images. Default: their own, or the model's if that is larger.",
        limit=SIDE,
    )


@dataclass(frozen=True, kw_only=True)
class ModelSettings(DataSettings):
    model_dir: str | None = setting(
        None, f"A run, a SavedModel, a .keras file, or ImageNet weights such as {IMAGENET_WEIGHTS}."
    )
    classes: str | None = setting(
        None,
        "For a model without class names: the names in output order, with commas, or a file with one on each line.",
    )
    input_range: str | None = setting(
        None, "For a model not made by tfnoise: the pixels that it expects, such as 0,1 or 0,255 or -1,1."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_model()

    def _check_model(self) -> None:
        if not self.model_dir:
            raise UserError(f"Give --model_dir: a run, a SavedModel, a .keras file or {IMAGENET_WEIGHTS}.")


@dataclass(frozen=True, kw_only=True)
class PredictSettings(ModelSettings):
    paths: tuple[str, ...] = setting((), "Image files or folders. With none, the model is scored on the dataset.")
    labels: str | None = setting(None, "When scoring a dataset: a stored label set to score against.")
    split: str = setting("test", "When scoring a dataset: which images.", choices=("test", "train"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.paths and (self.source or self.dataset or self.labels):
            raise UserError("Give either image files to classify or a dataset to score, not both.")
