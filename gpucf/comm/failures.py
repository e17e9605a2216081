"""Carries an exception from the rank that met it to the others."""

import json

import numpy as np

from gpucf import errors

_KINDS: dict[str, type[BaseException]] = {
    **{name: kind for name, kind in vars(errors).items() if isinstance(kind, type)},
    "KeyboardInterrupt": KeyboardInterrupt,
    "MemoryError": MemoryError,
}


def describe(error: BaseException, rank: int) -> tuple[str, str]:
    """The kind and the message that the other ranks raise."""
    for kind in type(error).__mro__:
        if _KINDS.get(kind.__name__) is kind:
            return kind.__name__, str(error)
    return "TrainingError", f"Rank {rank} failed with {type(error).__name__}: {error}"


def pack(error: BaseException, rank: int) -> np.ndarray:
    return np.frombuffer(json.dumps(describe(error, rank)).encode(), np.uint8)


def unpack(packed: np.ndarray) -> BaseException:
    kind, message = json.loads(packed.tobytes())
    return _KINDS[kind](message)
