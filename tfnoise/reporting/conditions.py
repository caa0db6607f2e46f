"""A report's conditions: how they are named, and which are compared."""

from collections.abc import Collection, Iterator
from pathlib import PurePath
from typing import Any

from tfnoise.reporting.measurements import Condition, Measurement
from tfnoise.settings.choices import METHODS

CLEAN, NOISE_SETTINGS = "no noise", ("noise", "noise_rate")
_BARE_SETTINGS = ("dataset", "model", "target", "noise", "method")


def condition_of(row: Measurement) -> Condition:
    """Clusters and a label set name a kind of noise, a method's flags a method, and clean labels are a rate of 0."""
    values = dict(row.condition)
    clusters, labels = values.pop("clusters"), values.pop("labels", None)
    noise = values["noise"] or (f"labels={labels}" if labels else CLEAN)
    values["noise"] = f"{noise} ({clusters} clusters)" if clusters else noise
    values["noise_rate"] = values["noise_rate"] or 0.0
    flags = [f"{name}={value}" for name in METHODS.all_flags if (value := values.pop(name, None)) is not None]
    is_robust = values.pop("robust", False)
    values["method"] = " ".join([values.get("method") or ("robust" if is_robust else "plain"), *flags])
    values["target"] = PurePath(values["target"]).name
    for name in (values.pop("outdated", None) or "").split():
        values[name] += " of release 0.3"
    return tuple(values.items())


def changed(condition: Condition, **values: Any) -> Condition:
    return tuple((dict(condition) | values).items())


def baselines(condition: Condition, conditions: Collection[Condition]) -> Iterator[Condition]:
    """For each setting, the first condition that differs in that alone. For noise, also the clean one."""
    clean = changed(condition, noise=CLEAN, noise_rate=0.0)
    firsts = (
        next(other for other in conditions if changed(other, **{name: value}) == condition) for name, value in condition
    )
    yield from (one for one in dict.fromkeys([clean, *firsts]) if one != condition and one in conditions)


def name_among(condition: Condition, conditions: Collection[Condition]) -> str:
    """By what tells it from the others. The kind of noise already says when there is no rate."""
    said = (one for one in condition if one[1] or one[0] != "noise_rate")
    return ", ".join(words(*one) for one in said if any(one not in other for other in conditions)) or "all runs"


def words(name: str, value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return name if value else f"{'default' if value is None else 'not'} {name}"
    if name in _BARE_SETTINGS:
        return value
    return f"at {100 * value:g}%" if name == "noise_rate" else f"{name}={value}"
