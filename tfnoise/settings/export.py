"""The settings of `tfnoise export`."""

from dataclasses import dataclass

from tfnoise.settings.data import DataSettings


@dataclass(frozen=True, kw_only=True)
class ExportSettings(DataSettings):
    pass
