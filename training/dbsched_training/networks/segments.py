"""Reductions over the rows that belong to each of several sets. An empty set gives zeros."""

from torch import Tensor


def segment_sum(rows: Tensor, index: Tensor, sets: int) -> Tensor:
    # Exports as ScatterND, which moves whole rows; PyG's own scatter moves single elements.
    return rows.new_zeros((sets, *rows.shape[1:])).index_add(0, index, rows)


def segment_mean(rows: Tensor, index: Tensor, sets: int) -> Tensor:
    sizes = segment_sum(rows.new_ones((rows.shape[0], 1)), index, sets)
    return segment_sum(rows, index, sets) / sizes.clamp(min=1)


def segment_max(rows: Tensor, index: Tensor, sets: int) -> Tensor:
    """For rows that are nowhere negative."""
    zeros = rows.new_zeros((sets, rows.shape[1]))
    return zeros.scatter_reduce(0, index[:, None].expand_as(rows), rows, "amax")
