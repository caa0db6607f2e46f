"""The settings of `tfnoise review`."""

from dataclasses import dataclass

from tfnoise.settings.probes import AuditSettings


@dataclass(frozen=True, kw_only=True)
class ReviewSettings(AuditSettings):
    pass
