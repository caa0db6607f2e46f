"""A compiled training step in a file, which `gpu_export.py` writes and JAX runs. It needs no TensorFlow."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

_MOST_STORED = 2_500_000  # weights; a larger backbone's kernels are drawn again, which keeps its file small


@dataclass
class SavedStep:
    about: dict[str, Any]  # the network and the plan
    programs: dict[str, tuple[str, list[str]]]  # StableHLO, and the variables that follow its own arguments
    variables: dict[str, np.ndarray]

    def save(self, path: Path) -> None:
        kernels = [name for name in self.about["rules"] if self.variables[name].ndim > 1 and "head." not in name]
        is_large = sum(self.variables[name].size for name in kernels) > _MOST_STORED
        deviations = {name: float(one.std()) for name, one in self.variables.items() if not one.any()}
        deviations |= {name: float(self.variables[name].std()) for name in kernels if is_large}
        drawn = {
            name: (self.variables[name].shape, self.variables[name].dtype.name, deviation)
            for name, deviation in deviations.items()
        }
        stored: dict[str, Any] = {name: one for name, one in self.variables.items() if name not in drawn}
        text = json.dumps({"about": self.about, "programs": self.programs, "drawn": drawn})
        np.savez_compressed(path, text=np.frombuffer(text.encode(), np.uint8), **stored)

    @classmethod
    def load(cls, path: Path) -> Self:
        stored, random = dict(np.load(path)), np.random.default_rng(0)
        content = json.loads(stored.pop("text").tobytes())
        for name, (shape, dtype, deviation) in content["drawn"].items():
            values = deviation * random.standard_normal(shape, np.float32) if deviation else np.zeros(shape, dtype)
            stored[name] = np.asarray(values, dtype)
        return cls(content["about"], content["programs"], stored)


class Runner:
    """Holds the variables on JAX's first device, where the programs update them in place."""

    def __init__(self, programs: Mapping[str, tuple[str, list[str]]], variables: Mapping[str, np.ndarray]) -> None:
        import jax
        from jax.extend.backend import get_backend, get_compile_options

        jax.config.update("jax_enable_x64", True)
        self._put, self._programs, options = jax.device_put, programs, get_compile_options(1, 1)
        self._compiled = {
            name: get_backend().compile_and_load(text, jax.devices()[:1], options)
            for name, (text, _) in programs.items()
        }
        self._updates = {name: _updated_variables(*program) for name, program in programs.items()}
        self.variables = self._put(dict(variables))

    def __call__(self, program: str, arguments: Sequence[Any]) -> list[Any]:
        """It does not wait for the results."""
        names, updates = self._programs[program][1], self._updates[program]
        results = self._compiled[program].execute([*self._put(list(arguments)), *map(self.variables.get, names)])
        self.variables.update({name: results[number] for number, name in updates.items()})
        return results[: len(results) - len(updates)]


def _updated_variables(text: str, names: Sequence[str]) -> dict[int, str]:
    """By the number of the result that holds each one's new value."""
    arguments = text.partition("@main(")[2].partition("\n")[0].count("%arg") - len(names)
    aliases = re.findall(r"parameter_number = (\d+) : i64}, output_index = array<i64: (\d+)>", text)
    return {int(result): names[int(parameter) - arguments] for parameter, result in aliases}


def random_draws(
    about: Mapping[str, Any], index: np.ndarray, labels: np.ndarray, random: np.random.Generator
) -> list[np.ndarray]:
    """The step's `Draws` for these [steps, images] rows of the dataset: any shift within reach, mirrored or not."""
    shifts = random.integers(-about["reach"], about["reach"] + 1, (*index.shape, 2))
    return [np.dstack([shifts, random.integers(2, size=index.shape)]), labels[index], index]


def clock(step: int, count: int, steps: int, rate: float) -> list[np.generic]:
    return [np.int64(step), np.int64(step + count), np.int64(steps), np.float64(rate)]
