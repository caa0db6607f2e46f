"""Names for things that are imported only when they are used, so that `--help` is instant."""

import pkgutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tfnoise.runtime.errors import UserError
from tfnoise.settings.plug_ins import PlugIn


class Row(NamedTuple):
    target: str  # module:name
    flags: Mapping[str, Any] = {}  # the settings that go only with this row and its like, with its defaults for them


class Registry(Mapping[str, Any]):
    """With `takes_plug_ins`, a user's own object can stand for a row. It reads `plug_in_flags`."""

    def __init__(
        self, rows: Mapping[str, str | Row], takes_plug_ins: bool = False, plug_in_flags: Sequence[str] = ()
    ) -> None:
        self._rows = {name: Row(row) if isinstance(row, str) else row for name, row in rows.items()}
        self.takes_plug_ins, self._plug_in_flags = takes_plug_ins, dict.fromkeys(plug_in_flags)
        self.all_flags = tuple(dict.fromkeys(flag for row in self._rows.values() for flag in row.flags))

    def __getitem__(self, name: str) -> Any:
        return name.load() if isinstance(name, PlugIn) else pkgutil.resolve_name(self._rows[name].target)

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def flags(self, name: str | None) -> Mapping[str, Any]:
        return {} if name is None else self._rows[name].flags if name in self._rows else self._plug_in_flags

    def refuse_idle_flags(self, settings: object, flag: str, besides: Collection[str] = ()) -> None:
        """Refuses a setting that the chosen row does not read."""
        for name in self.all_flags:
            if getattr(settings, name) is not None and name not in (*self.flags(getattr(settings, flag)), *besides):
                readers = "|".join(choice for choice, row in self._rows.items() if name in row.flags)
                raise UserError(f"--{name} goes with --{flag}={readers}.")
