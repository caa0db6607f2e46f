"""Runs a command, and turns its result into output."""

import errno
import io
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tfnoise.cli.flags import help_for, parse_flags
from tfnoise.runtime import start_up
from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import Settings

Result = dict[str, Any]


@dataclass(frozen=True)
class Command[S: Settings]:
    """An app: a function of `tfnoise.api`, its flags, and the words for its result."""

    name: str
    summary: str
    settings: type[S]
    function: Callable[[S], Result]
    describe: Callable[[Result], str]
    resumes: bool = False

    def main(self, arguments: Sequence[str] | None = None) -> None:
        arguments = sys.argv[1:] if arguments is None else arguments
        write_utf8()
        if {"-h", "--help", "-help", "--helpfull", "--helpshort"} & set(arguments):
            print(help_for(self.name, self.summary, self.settings))
            return
        try:
            settings, as_json = self.parse(arguments)
            start_up.is_command = True
            result = self.function(settings)
        except UserError as error:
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
        return parse_flags(self.settings, arguments)


def write_utf8() -> None:
    """Windows would write redirected output in its local code page, which lacks most characters."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def share(result: Result, key: str) -> str:
    """A fraction in a result, with its interval."""
    low, high = result[f"{key}_interval"]
    return f"{result[key]:.1%} ({100 * low:.1f}–{100 * high:.1f})"
