import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ensembayes.models.small_products import multiply, multiply_transposed


@settings(max_examples=200)
@given(st.integers(1, 11), st.integers(1, 20), st.integers(1, 130))
@example(5, 300, 300)
def test_products_equal_numpys_and_write_nothing_else(height, depth, width):
    # Small whole numbers make every sum exact, in any order.
    rng = np.random.default_rng(0)
    left, right = (rng.integers(-9, 10, shape).astype(np.float32) for shape in ((height, depth), (depth, width)))
    for compute in (
        lambda out: multiply(left, right, out),
        lambda out: multiply(np.asfortranarray(left), right, out),
        lambda out: multiply_transposed(left, right.T.copy(), out, np.empty(right.size, np.float32)),
    ):
        padded = np.full((height + 2, width), np.nan, np.float32)
        compute(padded[1:-1])
        np.testing.assert_array_equal(padded[1:-1], left @ right)
        assert np.isnan(padded[[0, -1]]).all()
