"""Runs the CUDA sources on the host, through the product's launch code, by standing in for CuPy.

It catches wrong results, mistyped arguments, broken launch limits, divergent barriers and
shuffles, deadlocks, reads of unwritten memory, misaligned accesses and near overruns. It cannot
show speed, a missing fence, a stale cache or a missing wait between streams.
"""
