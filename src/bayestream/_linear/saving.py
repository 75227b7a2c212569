"""A summary as the named arrays of a model file, which docs/model-format.md describes."""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bayestream._core.container import Arrays, prefixed
from bayestream._core.schema import COUNT, SUM, Array, read_arrays, require
from bayestream._formula.design import Design
from bayestream._formula.level_index import LevelIndex
from bayestream._linear.centring import centring_of
from bayestream._linear.cluster_sums import ClusterSums
from bayestream._linear.factor import Factor
from bayestream._linear.group_sums import GroupSums
from bayestream._linear.summary import Summary

_ARRAYS = {"centres": Array("columns"), "products": Array("columns", "columns", of=SUM)}
_GROUP_ARRAYS = {
    "centres": Array("terms"),
    "own": Array("terms", "terms", "levels", of=SUM),
    "cross": Array("terms", "columns", "levels", of=SUM),
}
_PAIR_ARRAYS = {
    "effects": Array(2, "pairs", of=COUNT, dtype=np.int64),
    "sums": Array("pairs", of=SUM),
}


def arrays_of(summary: Summary, prefix: str) -> Arrays:
    arrays = {"centres": summary.centres, "products": summary.products}
    for place, group in enumerate(summary.groups):
        parts = {"levels": group.index.to_array(), "centres": group.centres}
        parts |= {"own": group.within, "cross": group.cross}
        arrays |= prefixed(f"group{place}.", parts)
    for (first, second), pair in summary.pairs.items():
        entries = pair.tocoo()
        arrays[f"pair{first}.{second}.effects"] = np.array(entries.coords, dtype=np.int64)
        arrays[f"pair{first}.{second}.sums"] = entries.data
    if summary.factor is not None:
        arrays |= prefixed("factor.", summary.factor.arrays())
    if summary.clusters is not None:
        arrays |= summary.clusters.arrays("clusters.")
    return prefixed(prefix, arrays)


def restored(design: Design, arrays: Arrays, prefix: str) -> Summary:
    """From `arrays_of`, or a `FormatError` if no rows could have given them."""
    width, groups, pairs = design.size + 2, [], {}
    centres, products = read_arrays(_ARRAYS, arrays, prefix, columns=width).values()
    _require_squares(products[:, :, None], "products")
    _require_room(products, 0.0, "products")
    require(not np.delete(centres, centring_of(design).atoms).any(), "a centre is misplaced")
    for place, group in enumerate(design.groups):
        name = f"group{place}."
        index = LevelIndex.from_array(arrays[f"{prefix}{name}levels"])
        lengths = {"terms": len(group.names), "columns": width, "levels": len(index)}
        found = read_arrays(_GROUP_ARRAYS, arrays, prefix + name, **lengths)
        groups.append(GroupSums(index, *found.values()))
        require(groups[-1].centres[0] == 0, "a centre is misplaced")
        _require_squares(groups[-1].within, f"{name}own")
        _require_room(products, groups[-1].explained(), f"{name}cross")
    for key in combinations(range(len(groups)), 2):
        name, shape = "pair{}.{}.".format(*key), [groups[place].effects for place in key]
        where, sums = read_arrays(_PAIR_ARRAYS, arrays, prefix + name).values()
        require(shape > where.T, f"{name}effects names an effect that there is not")
        pairs[key] = sparse.csr_array((sums, tuple(where)), shape=shape)
    has_factor = f"{prefix}factor.pivots" in arrays
    factor = Factor.restored(design, arrays, f"{prefix}factor.") if has_factor else None
    clusters = None
    if design.is_clustered and products[-1, -1]:
        levels = [sums.levels for sums in groups]
        clusters = ClusterSums.restored(design, levels, arrays, f"{prefix}clusters.")
        _require_parts(clusters, groups, products)
    return Summary(design, centres, products, tuple(groups), pairs, factor, clusters)


def _require_room(products: np.ndarray, explained: np.ndarray | float, name: str) -> None:
    """No combination of columns has a negative sum of squares, even once some are explained."""
    squares = np.abs(np.diagonal(products))
    slack = np.diag(1e-6 * squares + 2e-9 * squares.max() + 1e-300)
    is_definite = not lapack.dpotrf(products - explained + slack)[1]
    require(is_definite, f"{name} are not cross-products")


def _require_squares(stack: np.ndarray, name: str) -> None:
    """Cross-products are symmetric, and no larger than the sums of squares allow."""
    squares = np.einsum("aal->al", stack)
    slack = 1e-9 * np.abs(squares).max(initial=0)
    require((squares >= -slack).all(), f"{name} has a negative sum of squares")
    roots = np.sqrt(squares + 2 * slack)
    bounds = roots[:, None] * roots
    possible = (np.abs(stack) <= 1.000001 * bounds) & (
        np.abs(stack - stack.swapaxes(0, 1)) <= 1e-6 * bounds
    )
    require(possible.all(), f"{name} are not cross-products")


def _require_parts(clusters: ClusterSums, groups: list[GroupSums], products: np.ndarray) -> None:
    """No cluster's sums are larger than the sums of squares of all the rows allow."""
    of_groups = (np.einsum("aal->a", sums.within) for sums in groups)
    squares = np.abs(np.concatenate([*of_groups, np.diagonal(products)]))
    roots, terms = np.sqrt(squares + 1e-9 * squares.max()), len(squares) - len(products)
    bounds = 1.001 * np.outer(roots, roots)
    require(np.abs(clusters.products) <= bounds[terms:, terms:], "a cluster's sums are too large")
    require(np.abs(clusters.cell_sums) <= bounds[:terms], "a cluster's sums are too large")
