"""The emulated hardware. Tests may change it with monkeypatch."""

from dataclasses import dataclass


@dataclass
class Card:
    name: str = "Emulated GPU"
    count: int = 4  # so that several ranks can have one each
    multiprocessors: int = 4  # also how many blocks run at once
    threads_per_multiprocessor: int = 256  # few, so that grid-stride loops go round
    shared_bytes: int = 227 * 1024
    memory: int = 8 * 2**30
    capability: tuple[int, int] = (9, 0)
    driver_version: int = 13000
    runtime_version: int = 13000
    seed: int = 0  # of the order in which threads take turns
    burst: int = 16  # the most steps that a warp takes in a row; 1 makes reads as stale as can be


CARD = Card()


class DeviceFault(RuntimeError):
    """What a real GPU would punish with an error, a hang or silent damage."""
