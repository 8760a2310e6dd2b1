"""What Keras's trainer needs of a batch. `fit` and `kgs.check` both apply these rules."""

from keras_gpu_sources.devices.base import Array
from keras_gpu_sources.feed import outputs


class FitRules:
    """Checks the batches of one source, which all have one structure."""

    def __init__(self, *, needs_targets: bool, needs_rows: bool) -> None:
        self._needs_targets, self._needs_rows = needs_targets, needs_rows
        self._inputs: int | None = None  # how many of the arrays belong to x

    def require(self, arrays: list[Array], structure: outputs.Structure, step: int) -> None:
        """Raises `ValueError` for a batch that Keras cannot use."""
        if self._inputs is None:
            self._inputs = self._count_inputs(structure)
        rows = [array.shape[:1] for array in arrays]
        for position in range(self._inputs, len(arrays)):
            if rows[position] not in rows[: self._inputs]:
                names = outputs.output_names(structure)
                raise ValueError(
                    f"`{names[position]}` has the shape {arrays[position].shape}, but `{names[0]}` "
                    f"has {arrays[0].shape}. Inputs, targets and weights need the same number of "
                    "rows: size each with `batch.size`."
                )
        # One empty array among several, such as a graph's edges, may be meant.
        if (0,) in rows and self._needs_rows and max(rows[self._inputs :] or rows) == (0,):
            position = rows.index((0,))
            raise ValueError(
                f"The batch of step {step} has no rows: "
                f"`{outputs.output_names(structure)[position]}` has the shape "
                f"{arrays[position].shape}, so there is no loss to compute. Return at least one "
                "row. To leave rows out, give them a `sample_weight` of 0."
            )

    def _count_inputs(self, structure: outputs.Structure) -> int:
        parts = structure.children() if outputs.is_tuple_of_parts(structure) else [structure]
        if len(parts) > 3 or not parts[0].num_leaves:
            raise ValueError(
                "Keras takes `x`, `(x, y)` or `(x, y, sample_weight)`. Group several inputs or "
                f"targets, as in `((a, b), y)`. Received: {outputs.sketch(structure)}"
            )
        if self._needs_targets and not (len(parts) > 1 and parts[1].num_leaves):
            raise ValueError(
                "The model was compiled with a loss, but the source gives no `y`. Its batches must "
                f"be `(x, y)`. Received: {outputs.sketch(structure)}"
            )
        return parts[0].num_leaves
