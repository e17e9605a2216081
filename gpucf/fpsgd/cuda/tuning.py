"""The SGD kernel's settings. The defaults come from reasoning; bench/gpu_check.py sweeps them."""

from dataclasses import dataclass

from gpucf.fpsgd.kernels import UpdateRule


@dataclass(frozen=True)
class Tuning:
    lanes: int  # that share one rating: 8, 16 or 32
    threads: int  # in a CUDA block
    prefetch: bool  # load the next user's row while this one trains
    lane_major: bool = True  # the tile's layout where the width allows; see kernels/sgd_tile.cuh
    blocks_per_multiprocessor: int = 1
    stripes_per_worker: float = 1.5  # more make a free stripe likelier, and the blocks smaller
    block_ratings: int = 512  # small data gets fewer workers, to keep blocks about this large
    max_rounds: int = 4  # visits to each tile in an epoch, when tiles outnumber workers
    stale_rate: float = 0.5  # the most that the rates of one item's concurrent updates sum to

    @classmethod
    def default(cls, rule: UpdateRule) -> "Tuning":
        """A group that adds no padding, and as many threads as have registers."""
        lanes = {1: 8, 2: 16, 3: 8}.get(-(-rule.factors // 32), 32)
        lane_quads = -(-rule.factors // (4 * lanes))
        if rule.is_ranking:
            threads = 768 if lane_quads == 1 else 512 if lane_quads <= 3 else 256
            return cls(lanes, threads, prefetch=False)
        if (lanes, lane_quads) == (32, 1):  # four ratings then share a warp's other instructions
            return cls(lanes=8, threads=512, prefetch=True)
        threads = 768 if lane_quads == 1 else 512 if lane_quads <= 5 else 256
        return cls(lanes, threads, prefetch=True)

    def width(self, factors: int) -> int:
        return factors + -factors % (4 * self.lanes)

    def constants(self, rule: UpdateRule) -> dict[str, int | str]:
        """The macros of kernels/sgd.cu."""
        return {
            "WIDTH": self.width(rule.factors),
            "LANES": self.lanes,
            "LOSS": rule.loss.replace("-", "_"),
            "RANKING": rule.is_ranking,
            "HAS_L1": rule.l1 != 0,
            "NON_NEGATIVE": rule.non_negative,
            "PREFETCH": self.prefetch,
            "LANE_MAJOR": self.lane_major and self.width(rule.factors) % 128 == 0,
            "THREADS": self.threads,
            "BLOCKS_PER_MULTIPROCESSOR": self.blocks_per_multiprocessor,
        }
