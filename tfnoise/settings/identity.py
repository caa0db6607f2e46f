"""Which settings tell one run or probe from another. It all follows from each field's own metadata."""

import dataclasses
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tfnoise.settings.base import Role, Settings, absolute
from tfnoise.settings.data import DataSettings
from tfnoise.settings.plug_ins import PlugIn
from tfnoise.settings.targets import TARGET_NAMES


def names_with(settings: Settings | type[Settings], *roles: Role) -> list[str]:
    return [field.name for field in dataclasses.fields(settings) if field.metadata["role"] in roles]


def derived(settings: Settings | type[Settings]) -> list[str]:
    """Those whose default depends on the recipe or the data."""
    return [field.name for field in dataclasses.fields(settings) if field.metadata["is_derived"]]


def changed(settings: Settings, without: Collection[Role] = ()) -> dict[str, Any]:
    """The settings that are not at their defaults."""
    fields = (field for field in dataclasses.fields(settings) if field.metadata["role"] not in without)
    return {field.name: value for field in fields if (value := getattr(settings, field.name)) != field.default}


def files_of(settings: Settings, *roles: Role) -> dict[str, Path]:
    """Those settings that name a file or a folder. A name with choices, such as a tensor label's, is never one."""
    values = {name: getattr(settings, name) for name in names_with(settings, *roles)}
    paths = {name: absolute(value) for name, value in values.items() if value and value not in TARGET_NAMES}
    return {name: path for name, path in paths.items() if os.path.exists(path)}  # noqa: PTH110 - as in `comma_list`


def with_whole_paths(settings: DataSettings) -> dict[str, Any]:
    """All the settings, as they hold in any working folder."""
    files = {name: str(path) for name, path in files_of(settings, Role.FILE, Role.MODEL).items()}
    source = (
        str(absolute(settings.source)) if settings.source and absolute(settings.source).exists() else settings.source
    )
    return vars(settings) | files | {"source": source}


def run_identity(settings: Settings, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a run's resolved `flags` that count as they are. Data, files and plug-ins count by their content."""
    by_content = files_of(settings, Role.FILE, Role.MODEL)
    return {
        field.name: value
        for field in dataclasses.fields(settings)
        if field.metadata["role"] in (Role.VALUE, Role.FILE, Role.MODEL)
        and field.name not in by_content
        and not isinstance(value := flags[field.name], PlugIn)
        and (field.metadata["is_original"] or value != field.default)
        and not (field.metadata["is_derived"] and not field.metadata["is_original"] and value is False)  # as before it
    }


def stored_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Leave to execute code holds for one command, and is never stored."""
    return {name: value for name, value in flags.items() if name != "plugin"}
