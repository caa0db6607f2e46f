"""A run's folder while it trains: whose it is, and its checkpoints."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfnoise import __version__
from tfnoise.data.label_sets import write_label_set
from tfnoise.data.pruning import claim
from tfnoise.models import runs
from tfnoise.models.classifier import assign_weights
from tfnoise.models.export import export
from tfnoise.runtime.errors import Damaged, UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import absolute, as_flags
from tfnoise.settings.data import COLUMN_FLAGS
from tfnoise.storage import run_files
from tfnoise.storage.files import fingerprint, read_json, slug, staged, write_json
from tfnoise.training.course import Course
from tfnoise.training.step import Stepper

RUNS = "runs"
FILE_FLAGS = ("source", "hierarchy", "matrix", "speech_dir", "target", "model_dir")
# These say where things are or how often to save. What is read from those places is compared by its content.
FREE_FLAGS = (
    "source",
    "dataset",
    "data_dir",
    "image_size",
    "test_fraction",
    "skip_bad",
    *COLUMN_FLAGS,
    "checkpoint_seconds",
    "run_dir",
)
_OPT_IN = ("robust", "steps")  # unless set, these are no part of a default folder's name, which must stay the same
_KEPT_CHECKPOINTS = 2


@dataclass
class Progress:
    """What a checkpoint holds besides tensors."""

    step: int = 0
    seconds: float = 0.0
    images_per_second: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)


class RunFolder:
    def __init__(self, course: Course) -> None:
        settings, selection, codebook, plan = course.settings, course.selection, course.codebook, course.plan
        self._course, dataset = course, selection.dataset
        self.flags: dict[str, Any] = dataclasses.asdict(settings) | {
            "dataset": dataset.name,
            "data_dir": str(dataset.folder.parent),
            "labels": settings.labels and settings.labels.partition("@")[0],  # the run keeps the state that it means
            "epochs": plan.epochs,
            "batch_size": plan.batch_size,
            **course.defaults(),
        }
        files = {name: absolute(self.flags[name]) for name in FILE_FLAGS if self.flags.get(name)}
        if not settings.target.lower().endswith(".npy"):
            del files["target"]
        files = {name: path for name, path in files.items() if path.exists()}
        self.flags |= {name: str(path) for name, path in files.items()}
        self._identity: dict[str, Any] = {
            "flags": {name: value for name, value in self.flags.items() if name not in (*FREE_FLAGS, *files)},
            "dataset": dataset.fingerprint,
            "labels": selection.fingerprint,
            "codebook": None if codebook is None else fingerprint(codebook.tobytes().hex()),
        }
        if course.origin:
            self._identity["origin"] = course.origin
        named = {name: value for name, value in self._identity["flags"].items() if value or name not in _OPT_IN}
        self.fingerprint = fingerprint(self._identity | {"flags": named})
        labels = selection.label_set.name if selection.label_set else None
        words = dataset.name, course.blueprint.model, self.flags.get("mode"), Path(settings.target).stem, labels
        name = f"{slug('-'.join(filter(None, words)))}-{self.fingerprint[:6]}"
        self.path = absolute(settings.run_dir or Path(RUNS) / name)
        self.flags["run_dir"] = str(self.path)
        self._dataset = {
            "name": dataset.name,
            "data_dir": self.flags["data_dir"],
            "fingerprint": dataset.fingerprint,
            "source": dataset.source,
        }

    def check(self) -> None:
        """Refuses a folder that holds anything but this same run."""
        if (self.path / run_files.DESCRIPTION).exists():
            if differences := self._differences(read_json(self.path / run_files.DESCRIPTION)):
                raise UserError(f"{self.path} holds another run. {differences} Choose another --run_dir, or delete it.")
            return
        ours = (
            run_files.FLAGS,
            run_files.METRICS,
            run_files.WEIGHTS,
            run_files.SAVED_MODEL,
            run_files.CHECKPOINTS,
            run_files.EVENTS,
            run_files.HISTORY,
            run_files.TRIALS,
            run_files.PICTURES,
            run_files.LABELS,
            run_files.CHECKSUMS,
        )
        if taken := [name for name in ours if (self.path / name).exists()]:
            raise UserError(
                f"{self.path} is not a run, and has a {taken[0]} that would be lost. Choose another --run_dir."
            )

    def describe(self) -> None:
        about = {"tfnoise": __version__, "flags": self.flags, "identity": self._identity, "dataset": self._dataset}
        write_json(self.path / run_files.DESCRIPTION, self._course.blueprint.to_json() | about)
        course, selection = self._course, self._course.selection
        claim(selection.dataset, self.path)
        if selection.label_set and course.settings.labels:
            write_label_set(self.path / run_files.LABELS, selection.label_set)
        if selection.dataset.origins and not (self.path / run_files.PICTURES).exists():
            course.seen().save(self.path)
        lines = as_flags(self.flags | {"source": None})  # the dataset knows its source, and may outlive it
        with staged(self.path / run_files.FLAGS) as stage:
            stage.write_text("\n".join(lines) + "\n", encoding="utf-8")

    def finished_metrics(self) -> dict[str, Any] | None:
        """None unless the weights are sound. Damaged ones are made again from the last checkpoint."""
        if not all((self.path / name).exists() for name in (run_files.METRICS, run_files.WEIGHTS)):
            return None
        try:
            runs.read_weights(self.path / run_files.WEIGHTS)
        except Damaged:
            say(f"{self.path / run_files.WEIGHTS} is damaged, and is made again.")
            return None
        return read_json(self.path / run_files.METRICS)

    def export(self) -> None:
        """From a fresh copy of the classifier, as the trained one's variables belong to the strategy."""
        export(runs.load_run(self.path), self.path / run_files.SAVED_MODEL)
        run_files.note_export(self.path)

    def save(self, stepper: Stepper, progress: Progress) -> None:
        path = self.path / run_files.CHECKPOINTS / f"step-{progress.step:09d}.safetensors"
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
        return sorted((self.path / run_files.CHECKPOINTS).glob("step-*.safetensors"), reverse=True)

    def _differences(self, stored: dict[str, Any]) -> str:
        """Flags that an older release did not have are not differences while they keep their defaults."""
        old, new = stored["identity"], self._identity
        if old["dataset"] != new["dataset"]:
            name = stored["dataset"]["name"]
            return (
                "Its images differ (see --source, --dataset, --image_size and --test_fraction): it was trained on "
                f"{name}{' before a change' if name == self._dataset['name'] else ''}."
            )
        if runs.command_of(stored) != self._course.command:
            return f"It was made by tfnoise {runs.command_of(stored)}."
        before = dataclasses.asdict(type(self._course.settings)()) | stored["flags"]
        if changed := [
            f"--{name} was {before[name]}, now {value}" for name, value in new["flags"].items() if before[name] != value
        ]:
            return f"Its flags differ: {'; '.join(changed)}."
        if old.get("origin") != new.get("origin"):
            return "It started from other weights (see --model_dir)."
        if old["labels"] != new["labels"]:
            return "Its labels differ (see --labels, --hierarchy and --matrix)."
        return "Its tensor labels differ (see --target and --speech_dir)." if old["codebook"] != new["codebook"] else ""
