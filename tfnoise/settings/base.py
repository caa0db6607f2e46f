"""What all settings share."""

import dataclasses
import os
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from tfnoise.runtime.errors import UserError, choose

IMAGENET_WEIGHTS = "hf:timm/resnet50.tv_in1k"
SMALLEST_IMAGE, LARGEST_IMAGE = 8, 1024

S = TypeVar("S", bound="Settings")
Limit = tuple[Callable[[Any], bool], str]
FRACTION: Limit = (lambda value: 0 <= value <= 1, "a fraction from 0 to 1, such as 0.2 for 20%")
HELD_OUT: Limit = (lambda value: 0 <= value < 1, "a fraction from 0 to below 1, such as 0.2 for 20%")
SHARE: Limit = (lambda value: 0 < value <= 1, "a fraction above 0 and at most 1, such as 0.2 for 20%")
POSITIVE: Limit = (lambda value: 0 < value < float("inf"), "above 0")
SIDE: Limit = (lambda side: SMALLEST_IMAGE <= side <= LARGEST_IMAGE, f"from {SMALLEST_IMAGE} to {LARGEST_IMAGE}")


def at_least(low: int) -> Limit:
    return (lambda value: value >= low, f"at least {low}")


def setting(default: Any, help: str, *, choices: Collection[str] = (), limit: Limit | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": help, "choices": choices, "limit": limit})


class UnsetSeed(int):
    """The default, as against a 0 that the user gave. Only a given seed changes a dataset's split."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every command takes. Settings that hold a path accept a `Path` too."""

    seed: int = setting(
        UnsetSeed(0), "Seed of every random choice.", limit=(lambda n: 0 <= n < 2**31, "from 0 to 2**31 - 1")
    )
    data_dir: str | None = setting(None, "Where baked data lives. Default: $TFNOISE_DATA_DIR, else your data folder.")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, os.PathLike):
                value = os.fspath(value)
            if value == "" and field.default is None:  # lets `--source=` undo a flag file's value
                value = None
            if value is not None and field.metadata["choices"]:
                value = choose(value, field.metadata["choices"], f"--{field.name}")
            if value is not None and field.metadata["limit"]:
                holds, expected = field.metadata["limit"]
                if not holds(value):
                    raise UserError(f"--{field.name} must be {expected}, but is {value}.")
            object.__setattr__(self, field.name, value)

    def recast(self, kind: type[S], **changes: Any) -> S:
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
        if value is not None
    ]
