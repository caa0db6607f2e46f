"""What all settings share."""

import dataclasses
import enum
import functools
import numbers
import os
import reprlib
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from tfnoise.runtime.errors import UserError, choose
from tfnoise.settings.plug_ins import PlugIn

IMAGENET_WEIGHTS, DINOV2_WEIGHTS = "hf:timm/resnet50.tv_in1k", "hf:facebook/dinov2-small"
SMALLEST_IMAGE, LARGEST_IMAGE = 8, 1024

Limit = tuple[Callable[[Any], bool], str]
FRACTION: Limit = (lambda value: 0 <= value <= 1, "a fraction from 0 to 1, such as 0.2 for 20%")
HELD_OUT: Limit = (lambda value: 0 <= value < 1, "a fraction from 0 to below 1, such as 0.2 for 20%")
SHARE: Limit = (lambda value: 0 < value <= 1, "a fraction above 0 and at most 1, such as 0.2 for 20%")
POSITIVE: Limit = (lambda value: 0 < value < float("inf"), "above 0")
NOT_NEGATIVE: Limit = (lambda value: 0 <= value < float("inf"), "0 or more")
SIDE: Limit = (lambda side: SMALLEST_IMAGE <= side <= LARGEST_IMAGE, f"from {SMALLEST_IMAGE} to {LARGEST_IMAGE}")


def at_least(low: int) -> Limit:
    return (lambda value: value >= low, f"at least {low}")


class Role(enum.Enum):
    """What a setting means for the identity of a run or a probe."""

    VALUE = enum.auto()  # counts as it is
    FILE = enum.auto()  # may name a file, which then counts by its content
    MODEL = enum.auto()  # names a model, which counts by its weights
    DATA = enum.auto()  # picks the dataset, which counts by its fingerprint
    SHAPE = enum.auto()  # the same, but worth showing: its size and its split
    PLACE = enum.auto()  # says where or how often things are saved, and never counts


def setting(
    default: Any,
    help: str,
    *,
    choices: Collection[str] = (),
    limit: Limit | None = None,
    role: Role = Role.VALUE,
    is_list: bool = False,
    is_derived: bool = False,
    is_original: bool = False,
) -> Any:
    """`is_list` takes values with commas. `is_derived` has a default that depends on the recipe or the data.

    A setting counts only where it differs from its default, so that a new one renames no run. Those of the first
    release always counted: they are `is_original`.
    """
    about = {name: value for name, value in locals().items() if name != "default"}
    return dataclasses.field(default=default, metadata=about)


original = functools.partial(setting, is_original=True)
resolved = functools.partial(original, None, is_derived=True)


class Joined(str):
    """Values with commas between, which may hold commas themselves."""

    parts: list[str]


class UnsetSeed(int):
    """The default, as against a 0 that the user gave. Only a given seed changes a dataset's split."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every command takes. Settings that hold a path accept a `Path` too, and those with commas a list."""

    seed: int = original(
        UnsetSeed(0), "Seed of every random choice.", limit=(lambda n: 0 <= n < 2**31, "from 0 to 2**31 - 1")
    )
    data_dir: str | None = setting(
        None, "Where baked data lives. Default: $TFNOISE_DATA_DIR, else your data folder.", role=Role.PLACE
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, about = _converted(getattr(self, field.name), field), field.metadata
            if value is not None and about["choices"] and not isinstance(value, PlugIn):
                own = ["FILE.py:NAME"] if getattr(about["choices"], "takes_plug_ins", False) else []
                value = choose(value, [*about["choices"], *own], f"--{field.name}")
            if value is not None and about["limit"] and not about["limit"][0](value):
                raise UserError(f"--{field.name} must be {about['limit'][1]}, but is {value}.")
            object.__setattr__(self, field.name, value)

    def recast[S: Settings](self, kind: type[S], **changes: Any) -> S:
        """Settings of another kind, with the values that the two kinds share."""
        shared = {field.name for field in dataclasses.fields(kind)} & vars(self).keys()
        return kind(**{name: getattr(self, name) for name in shared} | changes)

    @property
    def data_folders(self) -> list[Path]:
        """Where datasets are looked for. Releases up to 0.3 kept them in the cache."""
        given = self.data_dir or os.environ.get("TFNOISE_DATA_DIR")
        return [absolute(given)] if given else list(default_folders())

    @property
    def data_folder(self) -> Path:
        return self.data_folders[0]


def default_folders() -> tuple[Path, Path]:
    """The user's data folder and cache folder."""
    return absolute(platformdirs.user_data_dir("tfnoise")), absolute(platformdirs.user_cache_dir("tfnoise"))


def absolute(path: str | Path) -> Path:
    """Shells leave the `~` of `--flag=~/path` as it is."""
    return Path(path).expanduser().resolve()


def comma_list(text: str) -> list[str]:
    """The values between commas, unless the whole is a path that exists."""
    if isinstance(text, Joined):
        return text.parts
    is_path = os.path.exists(Path(text).expanduser())  # noqa: PTH110 - `Path.exists` fails on a name that is too long
    return [text] if is_path else [part.strip() for part in text.split(",")]


def flag_type(field: dataclasses.Field[Any]) -> type:
    """A setting's type less any `| None`."""
    if typing.get_origin(field.type) is tuple:
        return tuple
    return typing.cast(type, (typing.get_args(field.type) or [field.type])[0])


def as_flags(values: Mapping[str, Any]) -> list[str]:
    """The words that give these settings."""
    return [
        f"--{'' if value else 'no'}{name}" if isinstance(value, bool) else f"--{name}={value}"
        for name, value in values.items()
        if value not in (None, ())
    ]


def _converted(value: Any, field: dataclasses.Field[Any]) -> Any:
    """As the field's own type, from whatever a notebook would give for it."""
    kind, about = flag_type(field), field.metadata
    if value is None or (isinstance(value, str) and not value and field.default is None):
        return field.default if value is None else None  # `--source=` undoes a flag file's value
    if isinstance(value, Mapping) and "run_dir" in value:  # the result of `train`
        value = value["run_dir"]
    if kind is tuple:
        items = [value] if isinstance(value, str | os.PathLike) or not isinstance(value, Iterable) else value
        return tuple(one if callable(one) else _text(one) for one in items)
    if about["is_list"] and isinstance(value, Iterable | numbers.Real) and not isinstance(value, str):
        items = (
            map("=".join, value.items())
            if isinstance(value, Mapping)
            else value
            if isinstance(value, Iterable)
            else [value]
        )
        parts = list(map(_text, items))
        (value := Joined(",".join(parts))).parts = parts
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    is_model = about["role"] is Role.MODEL and not (isinstance(value, str) and value.lower().endswith(".keras"))
    if is_model or getattr(about["choices"], "takes_plug_ins", False):
        value = PlugIn.of(value) or value
    value = value.item() if hasattr(value, "item") and getattr(value, "ndim", None) == 0 else value
    if kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    if not (isinstance(value, int | float if kind is float else kind) or (kind is bool and value in (0, 1))):
        raise UserError(f"--{field.name} must be of type {kind.__name__}, but is {reprlib.repr(value)}.")
    return value


def _text(value: Any) -> str:
    return value["run_dir"] if isinstance(value, Mapping) else str(value)


def plugin_setting() -> Any:
    return setting(
        (), "For a run that was made with your own code: that FILE.py again, where it is needed.", role=Role.PLACE
    )
