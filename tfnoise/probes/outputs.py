"""Where a probe leaves its results: JSON, pictures and TensorBoard events."""

import itertools
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tfnoise.reporting import figures
from tfnoise.reporting.events import Events
from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import Role, Settings, absolute
from tfnoise.settings.identity import changed, stored_flags
from tfnoise.storage import run_files
from tfnoise.storage.files import fingerprint, read_json, slug, to_json
from tfnoise.storage.outputs import adopt, output, require_free

_OUTPUTS = {
    "attack": (
        "attack.json",
        "accuracy.png",
        "examples.png",
        "perturbation.npy",
        "adversarial.csv",
        "adversarial-*.npy",
    ),
    "cca": ("cca.json", "similarity.png", "geometry-*.png"),
}


def probe_folder(out_dir: str | None, subject: Path, probe: str, kind: str, settings: Settings) -> Path:
    """Made and checked at once, so that a folder which cannot be written is found before the long work."""
    name = f"{kind}-{fingerprint(changed(settings, without=[Role.PLACE]))[:6]}"
    is_run = (subject / run_files.DESCRIPTION).exists()
    folder = absolute(out_dir or (subject / run_files.PROBES / name if is_run else f"runs/{slug(subject.stem)}-{name}"))
    folder.mkdir(parents=True, exist_ok=True)
    outputs = [path for pattern in _OUTPUTS[probe] for path in folder.glob(pattern)]
    with suppress(OSError, UserError):
        if "flags" in read_json(folder / f"{probe}.json"):
            adopt(
                folder, (path.name for pattern in itertools.chain(*_OUTPUTS.values()) for path in folder.glob(pattern))
            )
    require_free(path for path in outputs if not getattr(settings, "perturbation", None) or path.suffix != ".npy")
    return folder


def record(
    folder: Path,
    probe: str,
    settings: Settings,
    result: dict[str, Any],
    pictures: Mapping[str, Figure],
    points: Iterable[tuple[str, int, float]],
) -> dict[str, Any]:
    """Writes `PROBE.json` last. `points` are a curve's name, a step and a value. Returns the result with its folder."""
    for old in (folder / run_files.EVENTS).glob(f"events.out.tfevents.*.{probe}"):
        old.unlink()
    events = Events(folder / run_files.EVENTS, f".{probe}")
    for name, step, value in points:
        events.scalar(f"{probe}/{name}", value, step)
    for name, figure in pictures.items():
        figures.save(figure, path := folder / f"{name}.png")
        events.figure(f"{probe}/{name}", path.read_bytes(), 0)
    result = result | {"out_dir": str(folder)}
    with output(folder / f"{probe}.json") as stage:
        stage.write_text(to_json(result | {"flags": stored_flags(vars(settings))}), encoding="utf-8")
    return result
