"""The settings of `tfnoise predict`."""

from dataclasses import dataclass

from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import setting
from tfnoise.settings.probes import ModelSettings


@dataclass(frozen=True, kw_only=True)
class PredictSettings(ModelSettings):
    paths: tuple[str, ...] = setting((), "Image files or folders. With none, the model is scored on the dataset.")
    labels: str | None = setting(
        None, "When scoring a dataset: a label set to score against, or none. Default: the run's."
    )
    split: str = setting("test", "When scoring a dataset: which images.", choices=("test", "train"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.paths and (self.source or self.dataset or self.labels):
            raise UserError("Give either image files to classify or a dataset to score, not both.")
