"""A run's folder while it trains: whose it is, and its checkpoints."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise import __version__
from tfnoise.data.selection import Selection
from tfnoise.errors import UserError
from tfnoise.models import runs
from tfnoise.models.classifier import Blueprint, assign_weights
from tfnoise.progress import say
from tfnoise.settings import TrainSettings, absolute
from tfnoise.storage import fingerprint, read_json, slug, staged, write_json
from tfnoise.training.recipes import Plan
from tfnoise.training.step import Stepper

_FILE_FLAGS = ("source", "hierarchy", "matrix", "speech_dir", "target")
# These say where things are or how often to save. What is read from those places is compared by its content.
_FREE_FLAGS = (
    "source",
    "dataset",
    "data_dir",
    "image_size",
    "test_fraction",
    "skip_bad",
    "checkpoint_seconds",
    "run_dir",
)
_KEPT_CHECKPOINTS = 2


@dataclass
class Progress:
    """What a checkpoint holds besides tensors."""

    step: int = 0
    seconds: float = 0.0
    images_per_second: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)


class RunFolder:
    def __init__(self, settings: TrainSettings, selection: Selection, codebook: np.ndarray | None, plan: Plan) -> None:
        dataset = selection.dataset
        self.blueprint = Blueprint(settings.model, tuple(dataset.classes), dataset.rule)
        # With the recipe's defaults written out, the run resumes unchanged under a release with other defaults.
        self.flags: dict[str, Any] = dataclasses.asdict(settings) | {
            "dataset": dataset.name,
            "data_dir": str(settings.data_folder),
            "recipe": plan.recipe_name,
            "epochs": plan.epochs,
            "batch_size": plan.batch_size,
            "learning_rate": plan.peak_rate,
        }
        files = {name: absolute(self.flags[name]) for name in _FILE_FLAGS if self.flags[name]}
        if not settings.target.lower().endswith(".npy"):
            del files["target"]
        files = {name: path for name, path in files.items() if path.exists()}
        self.flags |= {name: str(path) for name, path in files.items()}
        self._identity: dict[str, Any] = {
            "flags": {name: value for name, value in self.flags.items() if name not in (*_FREE_FLAGS, *files)},
            "dataset": dataset.fingerprint,
            "labels": selection.fingerprint,
            "codebook": None if codebook is None else fingerprint(codebook.tobytes().hex()),
        }
        self.fingerprint = fingerprint(self._identity)
        labels = selection.label_set.name if selection.label_set else None
        words = dataset.name, settings.model, Path(settings.target).stem, labels
        name = f"{slug('-'.join(filter(None, words)))}-{self.fingerprint[:6]}"
        self.path = absolute(settings.run_dir or Path("runs") / name)
        self.flags["run_dir"] = str(self.path)
        self._dataset = {
            "name": dataset.name,
            "data_dir": self.flags["data_dir"],
            "fingerprint": dataset.fingerprint,
            "source": dataset.manifest["source"]["location"],
        }

    def check(self) -> None:
        """Refuses a folder that holds anything but this same run."""
        if (self.path / runs.DESCRIPTION).exists():
            if differences := self._differences(read_json(self.path / runs.DESCRIPTION)):
                raise UserError(f"{self.path} holds another run. {differences} Choose another --run_dir, or delete it.")
            return
        ours = runs.FLAGS, runs.METRICS, runs.WEIGHTS, runs.SAVED_MODEL, runs.CHECKPOINTS, runs.EVENTS
        if taken := [name for name in ours if (self.path / name).exists()]:
            raise UserError(
                f"{self.path} is not a run, and has a {taken[0]} that would be lost. Choose another --run_dir."
            )

    def describe(self) -> None:
        about = {"tfnoise": __version__, "flags": self.flags, "identity": self._identity, "dataset": self._dataset}
        write_json(self.path / runs.DESCRIPTION, self.blueprint.to_json() | about)
        lines = [
            f"--{'' if value else 'no'}{name}" if isinstance(value, bool) else f"--{name}={value}"
            for name, value in self.flags.items()
            if value is not None and name != "source"  # the dataset knows its source, and may outlive it
        ]
        with staged(self.path / runs.FLAGS) as stage:
            stage.write_text("\n".join(lines) + "\n", encoding="utf-8")

    def finished_metrics(self) -> dict[str, Any] | None:
        is_whole = all((self.path / name).exists() for name in (runs.METRICS, runs.WEIGHTS, runs.SAVED_MODEL))
        return read_json(self.path / runs.METRICS) if is_whole else None

    def save(self, stepper: Stepper, progress: Progress) -> None:
        path = self.path / runs.CHECKPOINTS / f"step-{progress.step:09d}.safetensors"
        runs.write_weights(path, stepper.state(), dataclasses.asdict(progress))
        self.prune(_KEPT_CHECKPOINTS)

    def prune(self, kept: int) -> None:
        for path in self._checkpoints()[kept:]:
            path.unlink()

    def restore(self, stepper: Stepper) -> Progress:
        """From the newest checkpoint that opens; a power cut can damage the last."""
        for path in self._checkpoints():
            try:
                weights, about = runs.read_weights(path)
            except UserError as error:
                if path == self._checkpoints()[-1]:
                    raise
                say(f"Going back one checkpoint: {str(error).partition(' Delete')[0]}")
                continue
            assign_weights(stepper.state(), weights)
            return Progress(**about)
        return Progress()

    def _checkpoints(self) -> list[Path]:
        return sorted((self.path / runs.CHECKPOINTS).glob("step-*.safetensors"), reverse=True)

    def _differences(self, stored: dict[str, Any]) -> str:
        """Flags that an older release did not have are not differences while they keep their defaults."""
        old, new = stored["identity"], self._identity
        if old["dataset"] != new["dataset"]:
            name = stored["dataset"]["name"]
            return (
                "Its images differ (see --source, --dataset, --image_size and --test_fraction): it was trained on "
                f"{name}{' before a change' if name == self._dataset['name'] else ''}."
            )
        before = dataclasses.asdict(TrainSettings()) | stored["flags"]
        if changed := [
            f"--{name} was {before[name]}, now {value}" for name, value in new["flags"].items() if before[name] != value
        ]:
            return f"Its flags differ: {'; '.join(changed)}."
        if old["labels"] != new["labels"]:
            return "Its labels differ (see --labels, --hierarchy and --matrix)."
        return "Its tensor labels differ (see --target and --speech_dir)." if old["codebook"] != new["codebook"] else ""
