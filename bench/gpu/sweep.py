"""The settings that the sweep tries: as changes to the default."""

from typing import Any

TUNINGS: list[dict[str, Any]] = [
    {},
    {"prefetch": False},
    {"lane_major": False},
    {"lanes": 32, "threads": 1024, "lane_major": False},
    {"lanes": 32, "threads": 1024},
    {"lanes": 16, "threads": 512},
    {"lanes": 16, "threads": 768, "prefetch": False},
    {"threads": 256, "blocks_per_multiprocessor": 2},
    {"stripes_per_worker": 1.15},
    {"stripes_per_worker": 2.5},
    {"stale_rate": 0.2},
    {"stale_rate": 2.0},
]
SMALL_TUNINGS: list[dict[str, Any]] = [{"block_ratings": 128}, {"block_ratings": 2048}]
LONGTAIL_TUNINGS: list[dict[str, Any]] = [
    {"lanes": 32, "threads": 1024},
    {"max_rounds": 1},
    {"stripes_per_worker": 1.15},
]
HOGWILD_WARPS = [48, 32, 16, 8]  # on each multiprocessor; more would spill registers
RATE_GAINS = [0.5, 2.0]  # on the default rate, tried by each side with its best other settings
