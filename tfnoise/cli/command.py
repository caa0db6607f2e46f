"""Turns a command line into a settings object, and a result into output."""

import dataclasses
import errno
import io
import json
import pkgutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from absl import flags

from tfnoise.runtime import start_up
from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import Settings, absolute, flag_type
from tfnoise.storage.tables import read_text

S = TypeVar("S", bound=Settings)
Result = dict[str, Any]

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


@dataclass(frozen=True)
class Command(Generic[S]):
    """An app. `function` is `module:name`, imported only once the flags are sound, so that help is instant."""

    name: str
    summary: str
    settings: type[S]
    function: str
    describe: Callable[[Result], str]
    resumes: bool = False

    def main(self, arguments: Sequence[str] | None = None) -> None:
        arguments = sys.argv[1:] if arguments is None else arguments
        write_utf8()
        if {"-h", "--help", "-help", "--helpfull", "--helpshort"} & set(arguments):
            print(self.help())
            return
        try:
            settings, as_json = self.parse(arguments)
            start_up.is_command = True
            result = pkgutil.resolve_name(self.function)(settings)
        except (UserError, flags.Error) as error:
            sys.exit(f"tfnoise {self.name}: {error}")
        except OSError as error:
            remedy = "Free some space" if error.errno == errno.ENOSPC else "Check the path and its permissions"
            sys.exit(f"tfnoise {self.name}: {error}. {remedy}, then run the command again.")
        except KeyboardInterrupt:
            outlook = "The same command carries on." if self.resumes else "Nothing that was stored is lost."
            sys.exit(f"tfnoise {self.name}: interrupted. {outlook}")
        print(json.dumps(result) if as_json else self.describe(result))
        if result.get("failed"):
            sys.exit(
                f"tfnoise {self.name}: these failed, and the same command tries them again:\n"
                + "\n".join(result["failed"])
            )

    def parse(self, arguments: Sequence[str]) -> tuple[S, bool]:
        """The settings, and whether JSON was asked for."""
        values = flags.FlagValues()  # the command's own, so that libraries' flags neither show nor clash
        flags.DEFINE_boolean("json", False, _COMMON_HELP["json"], flag_values=values)
        for field, kind in self._flags():
            _DEFINERS[kind](field.name, field.default, field.metadata["help"], flag_values=values)
        positional = values([self.name, *with_flag_files(arguments)])[1:]
        given: dict[str, Any] = {
            field.name: values[field.name].value for field, _ in self._flags() if values[field.name].present
        }
        if hasattr(self.settings, _POSITIONAL):
            given[_POSITIONAL] = tuple(positional)
        elif positional:
            raise UserError(f"Unexpected argument {positional[0]!r}. Write flags as --name=value; see --help.")
        return self.settings(**given), values.json

    def help(self) -> str:
        entries = {}
        for field, kind in self._flags():
            text = field.metadata["help"]
            if field.metadata["choices"]:
                text += f" One of: {', '.join(field.metadata['choices'])}."
            if field.default not in (None, ()):
                text += f" Default: {field.default}."
            value = "STR" if kind is tuple else kind.__name__.upper()
            entries[f"[no]{field.name}" if kind is bool else f"{field.name}={value}"] = text
        files = " [FILE_OR_FOLDER ...]" if hasattr(self.settings, _POSITIONAL) else ""
        lines = [f"Usage: tfnoise {self.name} [FLAGS]{files}", "", self.summary, ""]
        for flag, text in (entries | _COMMON_HELP).items():
            lines += [f"  --{flag}", textwrap.indent(textwrap.fill(text, 92), " " * 6)]
        return "\n".join(lines)

    def _flags(self) -> list[tuple[dataclasses.Field[Any], type]]:
        """Each setting that is a flag, with its type."""
        return [(field, flag_type(field)) for field in dataclasses.fields(self.settings) if field.name != _POSITIONAL]


def write_utf8() -> None:
    """Windows would write redirected output in its local code page, which lacks most characters."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def share(result: Result, key: str) -> str:
    """A fraction in a result, with its interval."""
    low, high = result[f"{key}_interval"]
    return f"{result[key]:.1%} ({100 * low:.1f}–{100 * high:.1f})"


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
