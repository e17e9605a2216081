"""The numba decorators, and the building blocks that kernels inline."""
