"""The work of `tfnoise export`."""

from typing import Any

from tfnoise.exporting.dataset import export_dataset
from tfnoise.settings.export import ExportSettings


def export(settings: ExportSettings) -> dict[str, Any]:
    if not settings.is_model:
        return export_dataset(settings)

    from tfnoise.exporting.model import export_model  # late, as a dataset needs no TensorFlow

    return export_model(settings)
