"""The Python API. Each command is one function, which returns what `--json` prints.

A function takes its settings object, or the settings as keywords, or both. In place of the object it takes its main
setting: the source, or the model. Mistakes raise `UserError`. TensorFlow is loaded when it is first needed.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from tfnoise.cli.keywords import from_keywords
from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import Settings
from tfnoise.settings.data import (
    DataSettings,
    HierarchySettings,
    LabelSettings,
    PruneSettings,
    SubsetSettings,
    TargetSettings,
)
from tfnoise.settings.export import ExportSettings
from tfnoise.settings.prediction import PredictSettings
from tfnoise.settings.probes import AttackSettings, AuditSettings, ModelSettings, SimilaritySettings
from tfnoise.settings.review import ReviewSettings
from tfnoise.settings.studies import ReportSettings, StudySettings
from tfnoise.settings.training import TrainSettings, TransferSettings

if TYPE_CHECKING:
    from tfnoise.checks.issues import Issues
    from tfnoise.data.dataset import Dataset
    from tfnoise.models.model import Model
from tfnoise.training.methods.method import Batch, Method

__all__ = [
    "AttackSettings",
    "AuditSettings",
    "Batch",
    "DataSettings",
    "ExportSettings",
    "HierarchySettings",
    "LabelSettings",
    "Method",
    "Model",
    "ModelSettings",
    "PredictSettings",
    "PruneSettings",
    "ReportSettings",
    "ReviewSettings",
    "SimilaritySettings",
    "StudySettings",
    "SubsetSettings",
    "TargetSettings",
    "TrainSettings",
    "TransferSettings",
    "UserError",
    "attack",
    "audit",
    "bake_images",
    "bake_subset",
    "cca",
    "export",
    "find_issues",
    "load_model",
    "make_hierarchy",
    "make_labels",
    "make_targets",
    "open_dataset",
    "predict",
    "prune",
    "report",
    "review",
    "study",
    "train",
    "transfer",
]

Result = dict[str, Any]


def bake_images(settings: DataSettings | Any = None, **keywords: Any) -> Result:
    """Bakes a source into a dataset."""
    return _call("data.catalogue:bake_images", DataSettings, "source", settings, keywords)


def bake_subset(settings: SubsetSettings | Any = None, **keywords: Any) -> Result:
    """Bakes ImageNet-100 or WikiArt's 20 styles."""
    return _call("data.catalogue:bake_subset", SubsetSettings, "source", settings, keywords)


def prune(settings: PruneSettings | Any = None, **keywords: Any) -> Result:
    """Frees the versions of datasets that no run uses."""
    return _call("data.pruning:prune", PruneSettings, "paths", settings, keywords)


def make_hierarchy(settings: HierarchySettings | Any = None, **keywords: Any) -> Result:
    """Writes the classes' WordNet hierarchy as a file to edit."""
    return _call("data.hierarchy:make_hierarchy", HierarchySettings, "source", settings, keywords)


def make_labels(settings: LabelSettings | Any = None, **keywords: Any) -> Result:
    """Simulates, imports or exports a label set."""
    return _call("data.labelling:make_labels", LabelSettings, "source", settings, keywords)


def make_targets(settings: TargetSettings | Any = None, **keywords: Any) -> Result:
    """Makes one tensor label for each class."""
    return _call("data.codebooks:make_targets", TargetSettings, "source", settings, keywords)


def train(settings: TrainSettings | Any = None, **keywords: Any) -> Result:
    """Trains a classifier, or resumes its run."""
    return _call("training.run:train", TrainSettings, "source", settings, keywords)


def transfer(settings: TransferSettings | Any = None, **keywords: Any) -> Result:
    """Trains a classifier on another model's backbone."""
    return _call("training.transfer:transfer", TransferSettings, "source", settings, keywords)


def predict(settings: PredictSettings | Any = None, **keywords: Any) -> Result:
    """Classifies image files, or scores a model on a dataset."""
    return _call("probes.prediction:predict", PredictSettings, "model_dir", settings, keywords)


def attack(settings: AttackSettings | Any = None, **keywords: Any) -> Result:
    """Measures accuracy under adversarial attack."""
    return _call("probes.attacks.evaluation:attack", AttackSettings, "model_dir", settings, keywords)


def cca(settings: SimilaritySettings | Any = None, **keywords: Any) -> Result:
    """Compares networks' representations."""
    return _call("probes.similarity.comparison:cca", SimilaritySettings, "reference", settings, keywords)


def audit(settings: AuditSettings | Any = None, **keywords: Any) -> Result:
    """Finds wrong labels."""
    return _call("probes.audit.auditing:audit", AuditSettings, "source", settings, keywords)


def find_issues(labels: Any, *, probabilities: Any = None, features: Any = None) -> Issues:
    """Finds wrong labels from [N, K] out-of-sample probabilities, or from [N, D] features. It loads no TensorFlow."""
    from tfnoise.checks import issues

    return issues.find_issues(labels, probabilities=probabilities, features=features)


def review(settings: ReviewSettings | Any = None, **keywords: Any) -> Result:
    """Serves the review page until it is stopped, and audits first if need be."""
    return _call("review.serving:review", ReviewSettings, "source", settings, keywords)


def export(settings: ExportSettings | Any = None, **keywords: Any) -> Result:
    """Writes a cleaned dataset, or a model for another runtime."""
    return _call("exporting.command:export", ExportSettings, "source", settings, keywords)


def study(settings: StudySettings | Any = None, **keywords: Any) -> Result:
    """Trains and probes a grid of runs. Any setting of `train` is a keyword too, and a list is an axis."""
    return _call("studies.running:study", StudySettings, "grid", settings, keywords)


def report(settings: ReportSettings | Any = None, **keywords: Any) -> Result:
    """Writes a table and a page about runs."""
    return _call("studies.report:report", ReportSettings, "paths", settings, keywords)


def open_dataset(settings: DataSettings | Any = None, **keywords: Any) -> Dataset:
    """Opens a dataset, and bakes it first if need be."""
    return _call("data.catalogue:open_dataset", DataSettings, "source", settings, keywords)


def load_model(settings: ModelSettings | Any = None, **keywords: Any) -> Model:
    """Opens a run, pretrained weights, a SavedModel or a Keras model."""
    return _call("models.loading:open_model", ModelSettings, "model_dir", settings, keywords)


def _call(function: str, kind: type[Settings], main: str, given: Any, keywords: dict[str, Any]) -> Any:
    try:
        settings = from_keywords(kind, main, given, keywords)
        return pkgutil.resolve_name(f"tfnoise.{function}")(settings)
    except (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UserError(f"{error}. Check the path and its permissions.") from error


def __getattr__(name: str) -> Any:
    if name == "Model":
        return pkgutil.resolve_name("tfnoise.models.model:Model")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
