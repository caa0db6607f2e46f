"""The settings of `tfnoise export`."""

from dataclasses import dataclass
from pathlib import Path

from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import Role, plugin_setting, setting
from tfnoise.settings.data import DataSettings

MODEL_ENDINGS = {"onnx": ".onnx", "litert": ".tflite", "keras": ".keras"}
_ENDINGS = {"csv": ".csv"} | MODEL_ENDINGS


@dataclass(frozen=True, kw_only=True)
class ExportSettings(DataSettings):
    format: str | None = setting(
        None,
        "What to write: a dataset as folders or csv, or a model. Default: by the ending of --out, else folders.",
        choices=("folders", *_ENDINGS),
    )
    out: str | None = setting(
        None,
        "A new or empty folder for a dataset, a .csv file to list its images where they are, or a model's file.",
        role=Role.PLACE,
    )
    labels: str | None = setting(
        None, "For a dataset: the label set to apply, or none. Default: reviewed, if there is one."
    )
    model_dir: str | None = setting(None, "For a model: a run, or ImageNet weights.", role=Role.MODEL)
    int8: bool = setting(False, "For litert: store the weights in 8 bits, at a quarter of the size.")
    plugin: tuple[str, ...] = plugin_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.out:
            raise UserError("Give --out: a new folder for a dataset, or a file such as model.onnx for a model.")
        named = next((kind for kind, ending in _ENDINGS.items() if Path(self.out).suffix.lower() == ending), None)
        if self.model_dir and not (self.format or named):
            raise UserError(f"Say what to make of the model: --format={' or '.join(MODEL_ENDINGS)}.")
        object.__setattr__(self, "format", self.format or named or "folders")
        if named not in (None, self.format):
            raise UserError(f"--out={self.out} is the name for --format={named}, but --format is {self.format}.")
        if self.format == "keras" and Path(self.out).suffix != ".keras":
            raise UserError(f"Keras opens only files that end in .keras, but --out is {self.out}.")
        if self.is_model and not self.model_dir:
            raise UserError(f"--format={self.format} writes a model. Give its run as --model_dir.")
        if self.is_model and (self.source or self.dataset or self.labels or self.image_size):
            raise UserError("A model is exported as it was trained. Leave out --source, --dataset, --labels and sizes.")
        if self.model_dir and not self.is_model:
            raise UserError(f"--format={self.format} writes a dataset. Give --source or --dataset, not --model_dir.")
        if self.int8 and self.format != "litert":
            raise UserError("--int8 goes with --format=litert.")

    @property
    def is_model(self) -> bool:
        return self.format in MODEL_ENDINGS
