"""The settings of the commands that make a run."""

import functools
from dataclasses import dataclass
from typing import ClassVar

from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import (
    DINOV2_WEIGHTS,
    HELD_OUT,
    NOT_NEGATIVE,
    POSITIVE,
    SHARE,
    SIDE,
    Role,
    at_least,
    original,
    plugin_setting,
    resolved,
    setting,
)
from tfnoise.settings.choices import METHODS, MODES, NETWORKS, ONE_HOT_METHODS, RECIPES
from tfnoise.settings.data import CodebookSettings

PRECISIONS = ("float32", "bfloat16", "float16")
_of_method = functools.partial(setting, None, is_derived=True)


@dataclass(frozen=True, kw_only=True)
class RunSettings(CodebookSettings):
    """What `train` and `transfer` share."""

    epochs: float | None = resolved("Passes over the training images. Default: the recipe's.", limit=POSITIVE)
    steps: int | None = setting(None, "Updates to make, whatever the epochs and the amount of data.", limit=at_least(1))
    batch_size: int | None = resolved(
        "Images in one update, over all devices. Default: the recipe's.", limit=at_least(2)
    )
    micro_batch: int | None = original(
        None,
        "Most images in one pass on one device. Default: what fits in a GPU's memory, or in 5 GB on a CPU.",
        limit=at_least(2),
    )
    learning_rate: float | None = resolved("Peak learning rate. Default: the recipe's.", limit=POSITIVE)
    flip: bool | None = resolved("Mirror training images. Default: unless that turns one class into another.")
    robust: bool = setting(False, "The same as --method=robust.")
    method: str | None = setting(
        None,
        "How labels become a loss. robust is the best for labels that may be wrong. Default: plain.",
        choices=METHODS,
    )
    gce_q: float | None = _of_method(
        "gce: near 0 it is cross-entropy, and at 1 absolute error. Default: 0.7.", limit=SHARE
    )
    sce_alpha: float | None = _of_method(
        "sce: the weight of cross-entropy. Default: 0.1, or 6 with over 30 classes.", limit=NOT_NEGATIVE
    )
    sce_beta: float | None = _of_method(
        "sce: the weight of reverse cross-entropy. Default: 1, or 0.1 with over 30 classes.", limit=POSITIVE
    )
    forward_matrix: str | None = _of_method(
        "forward: estimate the transition matrix with a first network (the default), or count it from the dataset's "
        "own labels.",
        choices=("estimated", "true"),
    )
    elr_lambda: float | None = _of_method(
        "elr: the weight of the regulariser. Default: 3, or 7 with over 30 classes.", limit=NOT_NEGATIVE
    )
    elr_beta: float | None = _of_method(
        "elr: the momentum of the targets. Default: 0.7, or 0.9 with over 30 classes.", limit=HELD_OUT
    )
    forget_rate: float | None = _of_method(
        "coteaching: the share of each batch to leave out. Default: the share of labels that --noise or --labels "
        "changes, or else 0.2.",
        limit=HELD_OUT,
    )
    forget_ramp: float | None = _of_method(
        "coteaching: the share of the run over which that rises from 0. Default: 0.05.", limit=SHARE
    )
    mixup_alpha: float | None = _of_method("mixup: shares are drawn from Beta(α, α). Default: 1.", limit=POSITIVE)
    trace: bool = setting(False, "Write trace.npz: each training image's loss and prediction in each epoch.")
    precision: str | None = original(
        None, "Arithmetic for training. Default: the fastest that the device has natively.", choices=PRECISIONS
    )
    xla: bool | None = original(None, "Compile the training step with XLA. Default: on GPUs only.")
    checkpoint_seconds: float = setting(30.0, "Least time between checkpoints.", limit=at_least(0), role=Role.PLACE)
    run_dir: str | None = setting(
        None, "Folder for the run. Default: under runs/, named after the settings.", role=Role.PLACE
    )

    command: ClassVar[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.robust and self.method not in (None, "robust"):
            raise UserError(f"--robust is a method, and so is --method={self.method}. Give only one of them.")
        if self.method in ("plain", "robust"):  # one spelling for each, which is the one that older runs have
            object.__setattr__(self, "robust", self.method == "robust")
            object.__setattr__(self, "method", None)
        METHODS.refuse_idle_flags(self, "method")
        if self.method in ONE_HOT_METHODS and self.target != "Category":
            raise UserError(
                f"--method={self.method} is a loss for one-hot labels, and not for --target={self.target}. "
                "Use robust, coteaching or mixup with tensor labels."
            )
        if self.forward_matrix == "true" and not (self.noise or self.labels):
            raise UserError("--forward_matrix=true needs --noise or --labels, as it compares two sets of labels.")

    @property
    def chosen_method(self) -> str:
        return self.method or ("robust" if self.robust else "plain")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(RunSettings):
    command: ClassVar[str] = "train"
    model: str = original("fast", "The network.", choices=NETWORKS)
    recipe: str | None = resolved(
        "Optimiser, schedule and augmentation. Default: the one made for the network.", choices=RECIPES
    )


@dataclass(frozen=True, kw_only=True)
class TransferSettings(RunSettings):
    command: ClassVar[str] = "transfer"
    plugin: tuple[str, ...] = plugin_setting()
    model_dir: str | None = resolved(
        f"What to start from: a run, pretrained weights, a .keras file or FILE.py:NAME. Default: {DINOV2_WEIGHTS}.",
        role=Role.MODEL,
    )
    balanced: bool | None = setting(
        None, "Make a rare class count as much as a common one. Default: yes, except in a study.", is_derived=True
    )
    mode: str = original(
        "features", "Train a new head on the frozen backbone, all weights, or the network from nothing.", choices=MODES
    )
    learning_rate: float | None = resolved(
        "Adam's peak rate. Default: chosen on images held out of the training set.", limit=POSITIVE
    )
    network_size: int | None = resolved(
        "Side at which the network sees the images. Default: their own, or the model's if that is larger; for a "
        "transformer, 224, or less for a large dataset.",
        limit=SIDE,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method == "squared" and self.balanced is not False:
            raise UserError("--method=squared gives no logits by which to balance the classes. Add --nobalanced.")
