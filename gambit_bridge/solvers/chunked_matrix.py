"""Exact operations on a payoff matrix in chunks of rows, so that a deadline can interrupt them."""

from collections.abc import Callable, Iterator

import numpy as np
from gmpy2 import lcm

from gambit_bridge.core.deadline import Deadline
from gambit_bridge.core.game import Game, Subgame, validate_matrix_size
from gambit_bridge.core.rational import (
    Array,
    Indices,
    Matrix,
    scale_to_integers,
    to_floats,
    to_rationals,
)

_CHUNK_CELLS = 20_000  # a chunk takes some hundredths of a second


def _iterate_chunks(shape: tuple[int, ...], deadline: Deadline) -> Iterator[Indices]:
    row_count, column_count = shape
    size = max(_CHUNK_CELLS // column_count, 1)
    for start in range(0, row_count, size):
        deadline.check()
        yield np.arange(start, min(start + size, row_count))


def map_row_chunks(
    function: Callable[[Indices], Array], shape: tuple[int, ...], deadline: Deadline
) -> Array:
    """Return the concatenation of ``function(row_indices)`` over all chunks of a matrix's rows."""
    return np.concatenate([function(rows) for rows in _iterate_chunks(shape, deadline)])


def convert_matrices(
    game: Game,
    convert: Callable[[Matrix], Matrix],
    deadline: Deadline,
    subgame: Subgame | None = None,
) -> tuple[Matrix, Matrix]:
    """Return both players' payoffs on `subgame`, or the full game, passed through `convert`."""
    validate_matrix_size(*(map(len, subgame) if subgame else game.shape))
    rows, columns = subgame or game.list_actions()
    chunks = _iterate_chunks((len(rows), len(columns)), deadline)
    pairs = (map(convert, game.matrices((rows[chunk], columns))) for chunk in chunks)
    defender_chunks, attacker_chunks = zip(*pairs)
    return np.concatenate(defender_chunks), np.concatenate(attacker_chunks)


def compute_integer_matrices(game: Game, deadline: Deadline) -> list[Matrix]:
    """Return both players' payoffs, each scaled to Python integers."""
    return [
        to_integer_matrix(matrix, deadline)
        for matrix in convert_matrices(game, to_rationals, deadline)
    ]


def to_integer_matrix(matrix: Matrix, deadline: Deadline) -> Matrix:
    """Return the exact `matrix` times its least common denominator, as Python integers."""
    chunks = [scale_to_integers(matrix[rows]) for rows in _iterate_chunks(matrix.shape, deadline)]
    denominator = lcm(*(scale for _, scale in chunks))
    return np.concatenate([chunk * int(denominator // scale) for chunk, scale in chunks])


def compute_min_and_range(matrix: Matrix) -> tuple[int, int]:
    """Return the minimum of an integer `matrix`, and its range or 1. ``np.ptp`` would use int64."""
    low = matrix.min()
    return low, matrix.max() - low or 1


def to_unit_floats(matrix: Matrix, deadline: Deadline) -> Matrix:
    """Return an integer `matrix` scaled to floats in [0, 1]. Rounding never reverses an order."""
    low, span = compute_min_and_range(matrix)
    return map_row_chunks(
        lambda rows: to_floats((matrix[rows] - low) / span), matrix.shape, deadline
    )
