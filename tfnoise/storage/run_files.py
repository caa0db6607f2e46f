"""The names of what a run's folder holds."""

from pathlib import Path

DESCRIPTION, FLAGS, METRICS, HISTORY = "run.json", "flags.txt", "metrics.json", "history.json"
WEIGHTS, SAVED_MODEL, CHECKPOINTS, EVENTS = "weights.safetensors", "saved_model", "checkpoints", "events"
PROBES, TRIALS = "probes", "trials.json"


def is_finished(run: Path) -> bool:
    return all((run / name).exists() for name in (METRICS, WEIGHTS, SAVED_MODEL))
