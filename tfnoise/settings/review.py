"""The settings of `tfnoise review`."""

from dataclasses import dataclass

from tfnoise.settings.base import Role, setting
from tfnoise.settings.probes import AuditSettings


@dataclass(frozen=True, kw_only=True)
class ReviewSettings(AuditSettings):
    port: int = setting(
        0,
        "Port on this machine for the page, or 0 for any that is free.",
        limit=(lambda port: 0 <= port < 2**16, "from 0 to 65535"),
        role=Role.PLACE,
    )
    browser: bool = setting(True, "Open the page in your browser.", role=Role.PLACE)
    import_csv: str | None = setting(
        None,
        "Serve nothing, but add to reviewed the decisions in a file saved from report.html, or in an issues.csv.",
        role=Role.PLACE,
    )
