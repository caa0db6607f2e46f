"""From a command line to a settings object."""

import dataclasses
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import Settings, absolute, flag_type
from tfnoise.storage.tables import read_text

_DEFINERS: dict[type, Callable[..., object]] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    tuple: flags.DEFINE_multi_string,  # a flag that may be repeated
}
_POSITIONAL = "paths"
_COMMON_HELP = {
    "flagfile=FILE": "Read flags from a file, one on each line. Later flags override them.",
    "json": "Print the result as one JSON object.",
}


def parse_flags[S: Settings](settings: type[S], arguments: Sequence[str]) -> tuple[S, bool]:
    """The settings, and whether JSON was asked for."""
    values = flags.FlagValues()  # the command's own, so that libraries' flags neither show nor clash
    flags.DEFINE_boolean("json", False, _COMMON_HELP["json"], flag_values=values)
    for field, kind in _flags(settings):
        _DEFINERS[kind](field.name, field.default, field.metadata["help"], flag_values=values)
    try:
        positional = values(["tfnoise", *with_flag_files(arguments)])[1:]
    except flags.Error as error:
        raise UserError(str(error)) from error
    given: dict[str, Any] = {
        field.name: values[field.name].value for field, _ in _flags(settings) if values[field.name].present
    }
    if hasattr(settings, _POSITIONAL):
        given[_POSITIONAL] = tuple(positional)
    elif positional:
        raise UserError(f"Unexpected argument {positional[0]!r}. Write flags as --name=value; see --help.")
    return settings(**given), values.json


def help_for(name: str, summary: str, settings: type[Settings]) -> str:
    entries = {}
    for field, kind in _flags(settings):
        text = field.metadata["help"]
        if field.metadata["choices"]:
            own = ", or your own as FILE.py:NAME" if getattr(field.metadata["choices"], "takes_plug_ins", False) else ""
            text += f" One of: {', '.join(field.metadata['choices'])}{own}."
        if field.default not in (None, ()):
            text += f" Default: {field.default}."
        value = "STR" if kind is tuple else kind.__name__.upper()
        entries[f"[no]{field.name}" if kind is bool else f"{field.name}={value}"] = text
    files = " [FILE_OR_FOLDER ...]" if hasattr(settings, _POSITIONAL) else ""
    lines = [f"Usage: tfnoise {name} [FLAGS]{files}", "", summary, ""]
    for flag, text in (entries | _COMMON_HELP).items():
        lines += [f"  --{flag}", textwrap.indent(textwrap.fill(text, 92), " " * 6)]
    return "\n".join(lines)


def with_flag_files(arguments: Sequence[str], above: tuple[Path, ...] = ()) -> Iterator[str]:
    """absl would read these in the locale's encoding, which on Windows garbles the paths in a run's `flags.txt`."""
    words = iter(arguments)
    for word in words:
        flag, _, name = word.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            yield word
            continue
        path = absolute(name or next(words, ""))
        if path in above:
            raise UserError(f"The flag file {path} includes itself.")
        lines = (line.strip() for line in read_text(path).splitlines())
        yield from with_flag_files(
            [line for line in lines if line and not line.startswith(("#", "//"))], (*above, path)
        )


def _flags(settings: type[Settings]) -> list[tuple[dataclasses.Field[Any], type]]:
    """Each setting that is a flag, with its type."""
    return [(field, flag_type(field)) for field in dataclasses.fields(settings) if field.name != _POSITIONAL]
