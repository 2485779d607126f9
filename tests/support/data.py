"""Inputs that many tests share."""

from hypothesis import strategies as st

SEEDS = st.integers(0, 2**32 - 1)
# Zero, then the boundary sizes of a leaf, a warp, a block and a tree node.
SIZES = st.sampled_from([0, 1, 2, 15, 16, 17, 31, 33, 127, 128, 129, 256, 257, 600])
