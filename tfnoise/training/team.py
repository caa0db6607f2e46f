"""The networks that a step trains: a classifier, and under co-teaching its peer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tfnoise.models.classifier import Classifier
from tfnoise.runtime.backend import keras


@dataclass(frozen=True)
class Team:
    classifier: Classifier
    peer: Classifier | None = None

    @property
    def members(self) -> list[Classifier]:
        return [self.classifier] if self.peer is None else [self.classifier, self.peer]

    def named_weights(self) -> dict[str, keras.Variable]:
        return joined(one.named_weights() for one in self.members)

    def batch_statistics(self) -> dict[str, keras.Variable]:
        return joined(one.batch_statistics() for one in self.members)


def joined[T](members: Iterable[Mapping[str, T]]) -> dict[str, T]:
    """The peer's names differ at their end, as recipes choose an optimiser by how a name begins."""
    return {name + ".peer" * place: value for place, named in enumerate(members) for name, value in named.items()}
