"""The Python API. Each command is one function, which takes its settings and returns what `--json` prints."""

from tfnoise.data.catalogue import bake_images, bake_subset, open_dataset
from tfnoise.data.codebooks import make_targets
from tfnoise.data.hierarchy import make_hierarchy
from tfnoise.data.labelling import make_labels
from tfnoise.data.pruning import prune
from tfnoise.models.loading import Model, load_model
from tfnoise.probes.attacks.evaluation import attack
from tfnoise.probes.audit.auditing import audit
from tfnoise.probes.prediction import predict
from tfnoise.probes.similarity.comparison import cca
from tfnoise.runtime.errors import UserError
from tfnoise.settings.data import (
    DataSettings,
    HierarchySettings,
    LabelSettings,
    PruneSettings,
    SubsetSettings,
    TargetSettings,
)
from tfnoise.settings.probes import AttackSettings, AuditSettings, ModelSettings, PredictSettings, SimilaritySettings
from tfnoise.settings.studies import ReportSettings, StudySettings
from tfnoise.settings.training import TrainSettings, TransferSettings
from tfnoise.studies.report import report
from tfnoise.studies.running import study
from tfnoise.training.run import train
from tfnoise.training.transfer import transfer

__all__ = [
    "AttackSettings",
    "AuditSettings",
    "DataSettings",
    "HierarchySettings",
    "LabelSettings",
    "Model",
    "ModelSettings",
    "PredictSettings",
    "PruneSettings",
    "ReportSettings",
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
    "load_model",
    "make_hierarchy",
    "make_labels",
    "make_targets",
    "open_dataset",
    "predict",
    "prune",
    "report",
    "study",
    "train",
    "transfer",
]
