"""A run's folder while it trains: whose it is, and its checkpoints."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfnoise import __version__
from tfnoise.data.label_sets import write_label_set
from tfnoise.data.pruning import claim
from tfnoise.models import runs
from tfnoise.models.classifier import Classifier
from tfnoise.models.export import export
from tfnoise.runtime.errors import Damaged, UserError, listed
from tfnoise.runtime.progress import say
from tfnoise.settings.base import absolute, as_flags
from tfnoise.settings.identity import run_identity, stored_flags, with_whole_paths
from tfnoise.settings.plug_ins import PlugIn, short_name
from tfnoise.storage import run_files
from tfnoise.storage.arrays import read_arrays, write_arrays
from tfnoise.storage.files import fingerprint, read_json, slug, staged, write_json
from tfnoise.training.methods.method import Arrays
from tfnoise.training.step import Stepper
from tfnoise.training.trainer import Trainer

RUNS = "runs"
_KEPT_CHECKPOINTS = 2


@dataclass
class Progress:
    """What a checkpoint holds besides tensors."""

    step: int = 0  # in its round
    rounds: list[int] = field(default_factory=list)  # the steps of each earlier one
    seconds: float = 0.0
    images_per_second: float = 0.0
    skipped: int = 0  # steps, by loss scaling
    history: list[dict[str, float]] = field(default_factory=list)

    @property
    def total(self) -> int:
        return sum(self.rounds) + self.step


class RunFolder:
    def __init__(self, trainer: Trainer) -> None:
        settings, selection, codebook = trainer.settings, trainer.selection, trainer.codebook
        self._trainer, dataset, resolved = trainer, selection.dataset, trainer.resolved()
        self.flags: dict[str, Any] = (
            with_whole_paths(settings)
            | resolved
            | {
                "dataset": dataset.name,
                "data_dir": str(dataset.folder.parent),
                "labels": settings.labels
                and settings.labels.partition("@")[0],  # the run keeps the state that it means
            }
        )
        self._identity: dict[str, Any] = {
            "flags": run_identity(settings, self.flags),
            "dataset": dataset.fingerprint,
            "labels": selection.fingerprint,
            "codebook": None if codebook is None else fingerprint(codebook.tobytes().hex()),
        }
        revisions = {"recipe": trainer.plan.recipe.revision, "method": trainer.plan.method.revision}
        optional = {
            "origin": trainer.start.fingerprint,
            "plug_ins": {name: value.digest for name, value in vars(settings).items() if isinstance(value, PlugIn)},
            "revisions": {name: revision for name, revision in revisions.items() if revision != 1},
        }
        self._identity |= {name: value for name, value in optional.items() if value}
        self.fingerprint = fingerprint(self._identity)
        labels = selection.label_set.name if selection.label_set else None
        words = (
            dataset.name,
            trainer.blueprint.model,
            self.flags.get("mode"),
            Path(settings.target).stem,
            labels,
            settings.method and short_name(settings.method),
        )
        name = f"{slug('-'.join(filter(None, words)))}-{self.fingerprint[:6]}"
        self.path = absolute(settings.run_dir or Path(RUNS) / name)
        self.flags["run_dir"], self.has_users_method = str(self.path), isinstance(settings.method, PlugIn)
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
            run_files.TRACE,
            run_files.PICTURES,
            run_files.LABELS,
            run_files.CHECKSUMS,
            run_files.ARCHITECTURE,
        )
        if taken := [name for name in ours if (self.path / name).exists()]:
            raise UserError(
                f"{self.path} is not a run, and has a {taken[0]} that would be lost. Choose another --run_dir."
            )

    def describe(self) -> None:
        about = {
            "tfnoise": __version__,
            "flags": stored_flags(self.flags),
            "identity": self._identity,
            "dataset": self._dataset,
            "derived": self._trainer.derived,
            "pass_bytes": self._trainer.pass_bytes,
        }
        write_json(self.path / run_files.DESCRIPTION, self._trainer.blueprint.to_json() | about)
        trainer, selection = self._trainer, self._trainer.selection
        claim(selection.dataset, self.path)
        if selection.label_set and (trainer.settings.labels or isinstance(trainer.settings.noise, PlugIn)):
            write_label_set(self.path / run_files.LABELS, selection.label_set)
        if selection.dataset.origins and not (self.path / run_files.PICTURES).exists():
            trainer.seen().save(self.path)
        lines = as_flags(
            stored_flags(self.flags) | {"source": None}
        )  # the dataset knows its source, and may outlive it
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
        weights, _ = runs.read_weights(self.path / run_files.WEIGHTS)
        export(Classifier.from_weights(self._trainer.blueprint, weights), self.path / run_files.SAVED_MODEL)
        run_files.note_export(self.path)

    def save(self, stepper: Stepper, progress: Progress) -> None:
        path = self.path / run_files.CHECKPOINTS / f"step-{progress.total:09d}.safetensors"
        runs.write_weights(path, stepper.state(), dataclasses.asdict(progress))
        self.prune(_KEPT_CHECKPOINTS)

    def prune(self, kept: int) -> None:
        for path in self._checkpoints()[kept:]:
            path.unlink()

    def last_checkpoint(self) -> tuple[Arrays, Progress]:
        """The newest that opens; a power cut can damage the last."""
        for path in self._checkpoints():
            try:
                weights, about = runs.read_weights(path)
            except UserError as error:
                if path == self._checkpoints()[-1]:
                    raise
                say(f"Going back one checkpoint: {str(error).partition(' Delete')[0]}")
                continue
            return weights, Progress(**about)
        return {}, Progress()

    def save_lesson(self, number: int, lesson: Arrays) -> None:
        """What that round hands to the next."""
        write_arrays(self._lesson_path(number), lesson)

    def lesson(self, number: int) -> Arrays:
        if (lesson := read_arrays(path := self._lesson_path(number))) is None:
            raise UserError(f"{path} is missing or damaged. Delete {path.parent} to train the run again.")
        return lesson

    def _lesson_path(self, number: int) -> Path:
        return self.path / run_files.CHECKPOINTS / f"round-{number + 1}.npz"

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
        if runs.command_of(stored) != self._trainer.settings.command:
            return f"It was made by tfnoise {runs.command_of(stored)}."
        before, now = vars(type(self._trainer.settings)()) | stored["flags"], self.flags
        names = dict.fromkeys([*new["flags"], *old["flags"]])
        if changed := [f"--{name} was {before[name]}, now {now[name]}" for name in names if before[name] != now[name]]:
            return f"Its flags differ: {'; '.join(changed)}."
        if old.get("plug_ins") != new.get("plug_ins"):
            names = {**old.get("plug_ins", {}), **new.get("plug_ins", {})}
            code = listed(f"--{name}={before[name]}" for name in names)
            return f"Its code differs: it was made with {code}, as that was then."
        if old.get("revisions") != new.get("revisions"):
            return "It was begun under another revision of its recipe or method."
        if old.get("origin") != new.get("origin"):
            return "It started from other weights (see --model_dir)."
        if old["labels"] != new["labels"]:
            return "Its labels differ (see --labels, --hierarchy and --matrix)."
        return "Its tensor labels differ (see --target and --speech_dir)." if old["codebook"] != new["codebook"] else ""
