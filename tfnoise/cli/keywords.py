"""From the arguments of a Python call to a settings object."""

import dataclasses
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfnoise.runtime.errors import UserError, choose
from tfnoise.settings.base import Settings, absolute
from tfnoise.settings.plug_ins import PlugIn
from tfnoise.settings.studies import StudySettings
from tfnoise.settings.training import TrainSettings

_ARRAYS = "@arrays"  # in the data folder, under a name that no dataset can have


def from_keywords[S: Settings](kind: type[S], main: str, given: Any, keywords: dict[str, Any]) -> S:
    """`given` is a settings object or the value of the `main` setting."""
    names = {field.name for field in dataclasses.fields(kind)}
    if isinstance(given, kind) and not keywords:
        return given
    if isinstance(given, Settings):
        keywords = {name: value for name, value in vars(given).items() if name in names} | keywords
    elif given is not None:
        if main in keywords:
            raise UserError(f"{main} is given twice: as the first argument, and as a keyword.")
        keywords = keywords | {main: given}
    grid = (
        {field.name for field in dataclasses.fields(TrainSettings)} - {"data_dir"} if kind is StudySettings else set()
    )
    folder = Settings(data_dir=keywords.get("data_dir")).data_folder / _ARRAYS
    values = {choose(name, sorted(names | grid), "setting"): value for name, value in keywords.items()}
    values = {name: _as_file(name, value, folder) for name, value in values.items()}
    if axes := {name: values.pop(name) for name in list(values) if name in grid}:
        settings = kind(**values)
        assert isinstance(settings, StudySettings)
        words = (_axis(name, value, absolute(settings.study_dir) / "plug_ins") for name, value in axes.items())
        values["grid"] = (*settings.grid, *words)
    return kind(**values)


def _axis(name: str, value: Any, folder: Path) -> str:
    """A study's jobs are other processes, so objects reach them through files."""
    items = value if isinstance(value, Iterable) and not isinstance(value, str) and not callable(value) else [value]
    plug_ins = [(one, None if isinstance(one, str) else PlugIn.of(one)) for one in items]
    return shlex.quote(f"--{name}=" + ",".join(str(own.in_a_file(folder) if own else one) for one, own in plug_ins))


def _as_file(name: str, value: Any, folder: Path) -> Any:
    if name == "source" and not isinstance(value, str | os.PathLike | None):
        if not (isinstance(value, tuple | list) and all(isinstance(one, str | os.PathLike) for one in value)):
            return _arrays().save_source(value, folder)
    elif len(getattr(value, "shape", ())) > 1 and not callable(value):
        return _arrays().save_array(value, folder)
    elif name == "model_dir" and isinstance(value, list | tuple):
        return [_as_file(name, one, folder) for one in value]
    return value


def _arrays() -> Any:
    """Imported late, as `--help` should not wait for NumPy."""
    from tfnoise.storage import arrays

    return arrays
