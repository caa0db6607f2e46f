"""What a method is. Users subclass it, so this loads no TensorFlow."""

from dataclasses import dataclass
from typing import Any

Tensor = Any


@dataclass(frozen=True)
class Batch:
    """What a method sees of N examples, among K classes."""

    labels: Tensor  # [N] int64, as training sees them
    one_hot: Tensor  # [N, K] float32
    logits: Tensor  # [N, K] float32
    plain_loss: Tensor  # [N]: cross-entropy with the recipe's label smoothing, or Smooth L1 for tensor labels
    index: Tensor  # [N] int64: each example's row among the dataset's training images
    progress: Tensor  # the share of the run's steps that are done
    state: dict[str, Tensor]  # these examples' rows of `initial_state`, as they were before this step


class Method:
    """How labels become a loss. This one is plain training."""

    revision = 1  # part of a run's identity: raise it when the results change

    def initial_state(self, examples: int, classes: int) -> dict[str, Any]:
        """Arrays with one row for each example. They are kept as float32, in checkpoints too."""
        return {}

    def loss(self, batch: Batch) -> Tensor | tuple[Tensor, dict[str, Tensor]]:
        """Each example's loss; with state, also the new rows of the arrays that change."""
        return batch.plain_loss
