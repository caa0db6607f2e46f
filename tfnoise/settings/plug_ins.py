"""A user's own network, method or noise: `FILE.py:NAME`, a `.keras` file or, in Python, the object itself.

Code is executed only by `load`, which is called only on what the user has named in this command.
"""

import functools
import hashlib
import inspect
import pkgutil
import re
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tfnoise.runtime.errors import UserError, listed
from tfnoise.settings.code_identity import described

_IN_A_FILE = re.compile(r"(.+\.py):(\w+)", re.IGNORECASE)
_IN_MEMORY = "python:"


class PlugIn(str):
    """As text it is what a flag would say, with a whole path."""

    name: str
    _object: Any = None
    _path: Path

    @classmethod
    def of(cls, value: Any) -> PlugIn | None:
        """None for any other value."""
        if isinstance(value, PlugIn) or value is None:
            return value
        if not isinstance(value, str):
            if not (callable(value) or hasattr(value, "loss")):
                return None
            name = _name_of(value)
            digest = hashlib.sha256(described(value, set()).encode()).hexdigest()[:16]
            return cls._made(f"{_IN_MEMORY}{digest[:8]}:{name}", name=name, _object=value, digest=digest)
        if match := _IN_A_FILE.fullmatch(value):
            path = Path(match[1]).expanduser().resolve()
            return cls._made(f"{path}:{match[2]}", name=match[2], _path=path)
        if value.lower().endswith(".keras"):
            path = Path(value).expanduser().resolve()
            return cls._made(str(path), name=path.stem, _path=path)
        if value.startswith(_IN_MEMORY):
            raise UserError(f"{short_name(value)} was a Python object. Give it again, through tfnoise.api.")
        if value.lower().endswith(".py"):
            raise UserError(f"Say which function or class of {value} to use, as in {value}:NAME.")
        return None

    @classmethod
    def _made(cls, text: str, **attributes: Any) -> PlugIn:
        vars(made := cls(text)).update(attributes)
        return made

    def __deepcopy__(self, memo: object) -> PlugIn:
        return self

    @functools.cached_property
    def digest(self) -> str:
        """Of its source, and not of where that lies."""
        return hashlib.sha256(self._content + self.name.encode() * (self._path.suffix != ".keras")).hexdigest()[:16]

    @functools.cached_property
    def _content(self) -> bytes:
        """Read once, so that what is executed is what the run's identity holds."""
        if not self._path.is_file():
            raise UserError(f"{self._path} does not exist.")
        return self._path.read_bytes()

    def load(self) -> Any:
        if self._object is None and self._path.suffix.lower() == ".keras":
            self._object = pkgutil.resolve_name("tfnoise.models.foreign:read_keras_file")(self._path)
        elif self._object is None:
            names = vars(self.guarded(_executed)(self._path, self._content))
            if self.name not in names:
                own = [name for name, one in names.items() if callable(one) and not name.startswith("_")]
                raise UserError(f"{self._path} has no {self.name}. It has: {listed(own, 20) or 'no functions'}.")
            self._object = names[self.name]
        return self._object

    def guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, with its failures told as the user's mistake, by the line of theirs at fault."""

        def call(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except UserError:
                raise
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                lines = [frame.lineno for frame in frames if frame.filename == str(getattr(self, "_path", None))]
                place = f", line {lines[-1]}" if lines else ""
                raise UserError(
                    f"{self if hasattr(self, '_path') else self.name}{place}: {type(error).__name__}: {error}"
                ) from error

        return call

    def in_a_file(self, folder: Path) -> PlugIn:
        """For another process. An object is pickled into a file of its own, which is named after its source."""
        if hasattr(self, "_path"):
            return self
        import cloudpickle

        name = self.name if self.name.isidentifier() and self.name != "lambda" else "function"
        if not (path := folder / f"{name}_{self.digest[:8]}.py").exists():
            folder.mkdir(parents=True, exist_ok=True)
            module = inspect.getmodule(getattr(self._object, "func", self._object))
            is_local = module and "site-packages" not in (getattr(module, "__file__", None) or "site-packages")
            with ExitStack() as stack:
                if is_local:  # the other process may be unable to import it
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
                pickled = self.guarded(cloudpickle.dumps)(self._object)
            path.write_text(f"import pickle\n\n{name} = pickle.loads({pickled!r})\n", encoding="utf-8")
        return self._made(f"{path}:{name}", name=name, _path=path)


def _name_of(value: Any) -> str:
    """With the numbers that it was given, so that a study's table tells its variants apart."""
    inner = getattr(value, "func", value)
    given = getattr(value, "keywords", None) or ({} if callable(value) else getattr(value, "__dict__", {}))
    numbers = (f"_{name}_{one:g}" for name, one in given.items() if isinstance(one, int | float))
    return re.sub(r"\W", "_", getattr(inner, "__name__", type(inner).__name__).strip("<>") + "".join(numbers))[:60]


def short_name(choice: str) -> str:
    """Of a plug-in or a row, even one that is only text from a run."""
    return Path(choice).stem if choice.lower().endswith(".keras") else choice.rpartition(":")[2]


def find_plug_in(given: Sequence[Any], name: str) -> PlugIn | None:
    """Among files, `FILE.py:NAME`s and objects that the user has named again."""
    for value in given:
        if isinstance(value, str) and value.lower().endswith(".py"):
            whole = PlugIn.of(f"{value}:{name}")
            if whole and name in vars(whole.guarded(_executed)(whole._path, whole._content)):
                return whole
        elif (plug_in := PlugIn.of(value)) and plug_in.name == name:
            return plug_in
    return None


@functools.cache
def _executed(path: Path, content: bytes) -> types.ModuleType:
    """As a module that can import its neighbours."""
    module = types.ModuleType(f"tfnoise_plug_in_{hashlib.sha256(content).hexdigest()[:8]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    sys.path.insert(0, str(path.parent))
    try:
        exec(compile(content, path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
    return module
