"""Many small matrices at once, stacked along the last axis.

NumPy's own stacked routines call LAPACK once a matrix, which for a million matrices of two rows
costs a hundred times the arithmetic.
"""

import numpy as np


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each (a, b) matrix times its (b, c) partner. A last axis of length 1 serves for all."""
    total: np.ndarray = left[:, 0, None] * right[0]
    for inner in range(1, len(right)):
        total += left[:, inner, None] * right[inner]
    return total


def transposed(stack: np.ndarray) -> np.ndarray:
    return stack.swapaxes(0, 1)


def left_multiplied(matrix: np.ndarray, stack: np.ndarray) -> np.ndarray:
    """One matrix times each of the stack."""
    flat = stack.reshape(len(stack), stack.size // len(stack))
    return (matrix @ flat).reshape(len(matrix), *stack.shape[1:])


def sandwiched(left: np.ndarray, stack: np.ndarray, right: np.ndarray) -> np.ndarray:
    """leftᵀ M right, for each M of the stack."""
    return transposed(left_multiplied(right.T, transposed(left_multiplied(left.T, stack))))


def conditioned(root: np.ndarray, products: np.ndarray) -> tuple[np.ndarray, float]:
    """What rows with these cross-products leave of a prior whose covariance is root rootᵀ.

    Returns:
        A root R of each posterior covariance, which is RᵀR, and the sum over the stack of
        log det(I + rootᵀ M root).
    """
    size, count = len(root), products.shape[-1]
    # Gaussian elimination of [I + rootᵀ M root | rootᵀ], which is Cholesky's.
    work = np.empty((size, 2 * size, count))
    work[:, :size] = sandwiched(root, products, root) + np.eye(size)[:, :, None]
    work[:, size:] = root.T[:, :, None]
    log_determinant = 0.0
    for row in range(size):
        # Only rounding can take a pivot under the 1 that the prior gives it.
        pivot = np.maximum(work[row, row], 1.0)
        log_determinant += float(np.log(pivot).sum())
        work[row, row + 1 :] /= np.sqrt(pivot)
        work[row + 1 :, row + 1 :] -= work[row, row + 1 : size, None] * work[row, row + 1 :]
    return work[:, size:], log_determinant
