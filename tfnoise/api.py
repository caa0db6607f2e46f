"""The Python API. Each command is one function, which takes its settings and returns what `--json` prints."""

from tfnoise.data.catalogue import bake_images, bake_subset, open_dataset
from tfnoise.data.codebooks import make_targets
from tfnoise.data.labelling import make_hierarchy, make_labels
from tfnoise.errors import UserError
from tfnoise.models.loading import load_model
from tfnoise.probes.prediction import predict
from tfnoise.settings import (
    DataSettings,
    HierarchySettings,
    LabelSettings,
    ModelSettings,
    PredictSettings,
    SubsetSettings,
    TargetSettings,
    TrainSettings,
)
from tfnoise.training.run import train

__all__ = [
    "DataSettings",
    "HierarchySettings",
    "LabelSettings",
    "ModelSettings",
    "PredictSettings",
    "SubsetSettings",
    "TargetSettings",
    "TrainSettings",
    "UserError",
    "bake_images",
    "bake_subset",
    "load_model",
    "make_hierarchy",
    "make_labels",
    "make_targets",
    "open_dataset",
    "predict",
    "train",
]
