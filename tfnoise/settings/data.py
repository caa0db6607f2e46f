"""The settings of datasets, label sets and codebooks."""

from dataclasses import dataclass
from pathlib import Path

from tfnoise.runtime.errors import UserError, choose, listed
from tfnoise.settings.base import FRACTION, HELD_OUT, POSITIVE, SHARE, SIDE, Role, Settings, original, setting
from tfnoise.settings.choices import NOISES
from tfnoise.settings.targets import HIERARCHY_TARGET, TARGET_NAMES

FIGURE_KINDS = ("", ".png", ".pdf", ".svg", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".eps")
COLUMN_FLAGS = ("path_column", "label_column", "split_column")


def idle_noise_flags(noise: str | None, target: str = "") -> list[str]:
    """Those that neither this noise nor this target reads."""
    targets_own = "hierarchy" if target.lower() == HIERARCHY_TARGET.lower() else None
    return [name for name in NOISES.all_flags if name not in (*NOISES.flags(noise), targets_own)]


@dataclass(frozen=True, kw_only=True)
class DataSettings(Settings):
    source: str | None = setting(
        None,
        "Images to bake: a folder, an archive, a table, a .npz file, or tfds:NAME. Default: the embedded set.",
        role=Role.DATA,
    )
    dataset: str | None = setting(
        None, "Name of the baked dataset, or NAME@VERSION. Default: named after the source.", role=Role.DATA
    )
    image_size: int | None = setting(
        None,
        "Side, in pixels, of the square that networks see. Default: the images' own size, at most 224.",
        limit=SIDE,
        role=Role.SHAPE,
    )
    test_fraction: float | None = setting(
        None,
        "Share of the images kept for testing, if the source has no test split. Default: 0.2.",
        limit=HELD_OUT,
        role=Role.SHAPE,
    )
    skip_bad: bool = setting(False, "Leave out unreadable image files instead of stopping.", role=Role.PLACE)
    path_column: str | None = setting(
        None, "For a table that is ambiguous: the column that names the images.", role=Role.DATA
    )
    label_column: str | None = setting(
        None, "The same for the labels. Give folder to use the folders' names instead.", role=Role.DATA
    )
    split_column: str | None = setting(None, "The same for the split.", role=Role.DATA)


@dataclass(frozen=True, kw_only=True)
class PruneSettings(Settings):
    paths: tuple[str, ...] = setting((), "Folders to search for runs that were copied here. Default: this one.")
    dataset: str | None = setting(None, "The one dataset to prune. Default: all.")
    dry_run: bool = setting(False, "Only say what would be freed.")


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
    senses: str | None = setting(
        None, "WordNet senses of your choice, such as crane=crane.n.05,seal=seal.n.09.", is_list=True
    )


@dataclass(frozen=True, kw_only=True)
class NoiseSettings(DataSettings):
    noise: str | None = original(None, "Kind of simulated label noise.", choices=NOISES)
    noise_rate: float | None = original(None, "Chance that a training label is changed.", limit=FRACTION)
    clusters: int | None = original(
        None, "Number of clusters for wordnet and hierarchy noise. Default: one for every 20 classes.", limit=POSITIVE
    )
    hierarchy: str | None = original(
        None,
        "A child,parent CSV file, or cifar100-superclasses, for hierarchy and pair noise or --target=Hierarchy.",
        role=Role.FILE,
    )
    matrix: str | None = original(
        None,
        "A CSV or .npy file for matrix noise: row i holds the chance of each label for true class i.",
        role=Role.FILE,
    )
    labels: str | None = original(
        None, "A stored label set to use in place of the dataset's labels: NAME, or NAME@N for an earlier state."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.noise and self.labels:
            raise UserError("--noise makes new labels and --labels names stored ones. Give only one of them.")
        is_hierarchy = getattr(self, "target", "").lower() == HIERARCHY_TARGET.lower()
        NOISES.refuse_idle_flags(self, "noise", besides=["hierarchy"] * is_hierarchy)
        if self.noise in NOISES and "noise_rate" in NOISES.flags(self.noise) and self.noise_rate is None:
            raise UserError(f"--noise={self.noise} needs --noise_rate, such as --noise_rate=0.4.")
        if self.noise in ("matrix", "hierarchy") and getattr(self, self.noise) is None:
            raise UserError(f"--noise={self.noise} needs --{self.noise}=FILE.")


@dataclass(frozen=True, kw_only=True)
class LabelSettings(NoiseSettings):
    import_csv: str | None = setting(None, "A table of people's labels, with a column that names the images, to store.")
    column: str | None = setting(
        None,
        "The column of --import_csv that holds the labels, or the annotators who vote, as a,b,c. "
        "Default: label or decision.",
        is_list=True,
    )
    trust_order: bool = setting(False, "Import labels that agree with the dataset's only by chance.")
    csv: str | None = setting(None, "Write the label set to this file as id,clean,label; a review, as id,given,label.")
    png: str | None = setting(
        None, "Draw the transition matrix, and the class distances, to this .png, .pdf or .svg file."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(map(bool, (self.noise, self.import_csv, self.labels))) != 1:
            raise UserError("Give one of --noise (to simulate), --import_csv (to import) or --labels (a stored set).")
        for name in ("column", "trust_order"):
            if getattr(self, name) and not self.import_csv:
                raise UserError(f"--{name} goes with --import_csv.")
        _check_figure(self.png)


@dataclass(frozen=True, kw_only=True)
class CodebookSettings(NoiseSettings):
    """A codebook is made from the examples and labels that training sees, so it shares their settings."""

    target: str = original(
        "Category",
        "What the network is trained to output: Category (one-hot), a tensor label such as Crypt_Gs2 or Speech, "
        "or your own [K, H, W, C] array as a .npy file.",
        role=Role.FILE,
    )
    speech_dir: str | None = original(
        None, "For Speech and Shuffle: a folder with CLASS.wav for each class.", role=Role.FILE
    )
    train_fraction: float = original(1.0, "Share of each class's training images to train on.", limit=SHARE)
    validation_fraction: float = original(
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
    png: str | None = setting(None, "Draw a contact sheet of the labels to this .png, .pdf or .svg file.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target == "Category":
            raise UserError("Category is one-hot and needs no codebook. Name a tensor label, as in --target=Crypt_Gs2.")
        _check_figure(self.png)


def _check_figure(name: str | None) -> None:
    if name and Path(name).suffix.lower() not in FIGURE_KINDS:
        raise UserError(f"--png={name} must end in one of {listed(FIGURE_KINDS[1:])}.")
