import jax
import numpy as np
import pytest
from scipy.linalg import block_diag

from zinflate_kernels import block_matrices


@pytest.mark.parametrize(("count", "size"), [(1, 600), (5, 7)])
def test_block_algebra_equals_dense_algebra(x64, count, size):
    rng = np.random.default_rng(0)
    roots, edge = rng.normal(size=(count, size, size)), rng.normal(size=(count * size, 3))
    blocks, vector = roots @ roots.mT + np.eye(size), rng.normal(size=3 + count * size)
    arrow = block_matrices.Arrowhead(edge.T @ edge + np.eye(3), edge, blocks)
    dense = np.block([[arrow.corner, edge.T], [edge, block_diag(*blocks)]])

    @jax.jit
    def everything(arrow):
        factors = block_matrices.cholesky(arrow.blocks)
        determinant = block_matrices.half_log_determinant(factors)
        return block_matrices.inverse(factors), determinant, arrow @ vector, arrow.solve(vector, 0.5)

    solved = np.linalg.solve(dense + 0.5 * np.eye(len(dense)), vector)
    wanted = np.linalg.inv(blocks), np.linalg.slogdet(blocks)[1].sum() / 2, dense @ vector, solved
    for found, want in zip(everything(arrow), wanted, strict=True):
        np.testing.assert_allclose(found, want, rtol=1e-9, atol=1e-11)
