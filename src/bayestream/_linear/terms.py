"""A solution's curve taken apart by the terms of its formula. Offsets are no part of it."""

from collections.abc import Collection

import numpy as np

from bayestream._distributions.student import StudentT
from bayestream._formula.expansion import NO_INPUT
from bayestream._formula.groups import Group
from bayestream._formula.rows import Rows
from bayestream._linear.queries import Query, weighted_sum
from bayestream._linear.solution import Solution


def group_term(group: Group) -> str:
    """What a group is called among the terms: `(1 + x | g)`."""
    names = ["1" if name == "Intercept" else name for name in group.names]
    bar = "||" if len(group.correlated) > 1 else "|"
    return f"({' + '.join(names if names[0] == '1' else ['0', *names])} {bar} {group.name})"


def _query(solution: Solution, matrix: np.ndarray, rows: Rows, terms: Collection[str]) -> Query:
    """These terms at each row, less their average. `rows` has the groups of the matrix's rows."""
    design, centred = solution.design, solution.centred(matrix)
    chosen = np.zeros(design.size, dtype=bool)
    for term in design.terms:
        chosen[term.columns] = term.name in terms
    places = [at for at, group in enumerate(design.groups) if group_term(group) in terms]
    members, hinges = solution.memberships(rows, places), solution.hinges(centred, terms)
    return Query((centred - solution.averages) * chosen, members, hinges)


def contrast(
    solution: Solution, matrix: np.ndarray, rows: Rows, terms: Collection[str]
) -> StudentT:
    """These terms at the first of two rows, less the same at the second."""
    query = weighted_sum([(_query(solution, matrix, rows, terms), np.array([1.0, -1.0]))])
    return solution.distribution(solution.loadings_for(query, total=True))


def band(solution: Solution, rows: Rows, terms: Collection[str]) -> StudentT:
    """The sum of these terms at each row, less its average over the rows learned."""
    query = _query(solution, rows.expanded().matrix, rows, terms)
    found = solution.distribution(solution.loadings_for(query))
    found.mean[rows.status == NO_INPUT] = found.scale[rows.status == NO_INPUT] = np.nan
    return found


def baseline(solution: Solution) -> float:
    """The mean where every term is at its average."""
    return float(solution.averages @ solution.coefficients)


def parts(solution: Solution, rows: Rows) -> dict[str, np.ndarray]:
    """Each term's share of the mean at each row, as a distance from its average."""
    design = solution.design
    terms = [term for term in design.terms if term.name != "Intercept"]
    found = {term.name: np.empty(len(rows)) for term in terms}
    for block in rows.blocks():
        shares = (solution.centred(block.matrix) - solution.averages) * solution.coefficients
        for term in terms:
            found[term.name][block.rows] = shares[:, term.columns].sum(axis=1)
    groups = solution.group_parts(rows).items()
    return found | {group_term(design.groups[place]): part for place, part in groups}
