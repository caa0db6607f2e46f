"""The settings of `tfnoise predict`."""

from dataclasses import dataclass

from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import Role, at_least, setting
from tfnoise.settings.probes import ModelSettings


@dataclass(frozen=True, kw_only=True)
class PredictSettings(ModelSettings):
    paths: tuple[str, ...] = setting((), "Image files or folders. With none, the model is scored on the dataset.")
    labels: str | None = setting(
        None, "When scoring a dataset: a label set to score against, or none. Default: the run's."
    )
    split: str = setting("test", "When scoring a dataset: which images.", choices=("test", "train"))
    top_k: int | None = setting(
        None, "Give the k likeliest classes of each file or, on a dataset, the top-k accuracy.", limit=at_least(1)
    )
    out_dir: str | None = setting(
        None,
        "When scoring a dataset: the folder for its mistakes. Default: under probes/ in the run, or under runs/.",
        role=Role.PLACE,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.paths and (self.source or self.dataset or self.labels or self.out_dir):
            raise UserError("Give either image files to classify or a dataset to score, not both.")
