"""The settings of the commands that make a run."""

from dataclasses import dataclass

from tfnoise.settings.base import IMAGENET_WEIGHTS, POSITIVE, SIDE, at_least, setting
from tfnoise.settings.data import CodebookSettings

MODELS = ("fast", "vgg19", "resnet20", "resnet110", "resnet50", "densenet121", "vgg19_imagenet")
RECIPES = ("fast", "accurate", "cifar", "imagenet")
PRECISIONS = ("float32", "bfloat16", "float16")
MODES = ("features", "full", "scratch")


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
    flip: bool | None = setting(None, "Mirror training images. Default: unless that turns one class into another.")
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
