"""Chooses float16 for the factors in training, where the CPU would wait on memory for them."""

from typing import Any

import numpy as np

from gpucf.device.cpu.backend import CpuBackend
from gpucf.device.cpu.halves import STEP
from gpucf.jit.vectors import HAS_HALVES
from gpucf.training.job import Job

# A pass takes users in order and items at random, so only the items' rows need a cache.
LEAST_ITEM_BYTES = 64 << 20
LEAST_WIDTH = 96  # narrower rows wait for a fetch to begin, which takes as long at any size


def factor_type(job: Job, width: int) -> Any:
    """Collective, since the items' rows travel between ranks. The model is float32 either way."""
    is_large = 4 * width * len(job.data.item_counts) >= LEAST_ITEM_BYTES and width >= LEAST_WIDTH
    if not (is_large and width % STEP == 0 and isinstance(job.backend, CpuBackend)):
        return np.float32
    return np.float32 if job.total(not HAS_HALVES)[0] else np.float16
