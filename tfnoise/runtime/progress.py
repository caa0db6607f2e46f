"""Messages and progress bars. Both go to standard error, so that standard output holds only results."""

import sys
from typing import Any

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


class _Bar(tqdm):
    def display(self, *arguments: Any, **options: Any) -> Any:
        self.delay = 0  # `say` draws even a hidden bar, whose line must then be ended
        return super().display(*arguments, **options)


def bar(description: str, total: int | None, unit: str = "image", initial: int = 0) -> tqdm[Any]:
    """A bar with the time left. It stays hidden for quick work, and redraws seldom in a log file."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return _Bar(desc=description, total=total, unit=unit, initial=initial, delay=1, mininterval=interval, smoothing=0.1)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 1.5 else "a second"
