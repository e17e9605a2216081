"""One start of a co-clustering: its labels, its sums, and the iteration that improves them.

The sides alternate, since moving both from the same means can raise the objective. Users stay on
their rank. What concerns items travels in pieces, each while the next one is computed:

    user sums -> user labels -> item sums -> item costs -> proposed item labels
        ^                        (reduce)     (reduce)          (gather)
        '------------------------ the next iteration --------------'

Between iterations the sums match the labels in force, and the proposals are still on their way.
"""

from collections.abc import Callable

import numpy as np

from gpucf.coclustering.anchors import Anchors
from gpucf.coclustering.bases import Estimator, pair_scores
from gpucf.coclustering.kernels import TOTAL, WEIGHT
from gpucf.coclustering.labels import reseeded
from gpucf.coclustering.workspace import Workspace
from gpucf.comm.protocol import Pending

Keys = Callable[[], tuple[np.ndarray, np.ndarray]]  # random words of the users and of the items


class Start:
    blocks: np.ndarray  # float64 [user clusters, item clusters, 2], over all ranks, on the host
    objective: float  # the summed divergence under the labels in force
    anchors: list[Anchors] | None = None  # of the users and of the items

    def __init__(self, space: Workspace, estimator: Estimator) -> None:
        self._space, self._estimator, self._job = space, estimator, space.job
        matrix, xp = space.job.data.matrix, space.job.backend.xp
        self.users, self.items = space.sides(
            xp.zeros(matrix.user_count, np.uint8), xp.zeros(matrix.item_count, np.uint8)
        )
        self._proposals: list[Pending[list[np.ndarray]]] = []

    def set_labels(self, user_labels: np.ndarray, item_labels: np.ndarray) -> None:
        self.finish_gathers()
        self.users.labels[...], self.items.labels[...] = user_labels, item_labels
        self._space.sum_users(self.users, self.items)
        self._sum_blocks()
        self._propose_item_labels()

    def iterate(self, keys: Keys) -> None:
        self._move_items(keys)
        self._move_users(keys)
        self._propose_item_labels()

    def finish_gathers(self) -> None:
        for proposal in self._proposals:
            proposal.wait()

    def scores(self, estimator: Estimator, rows: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        tables = self._user_step_tables(estimator)
        labels = self.users.labels, self.items.labels
        return pair_scores(self._job.backend.xp, estimator.multiplies, tables, labels, rows)

    def _sum_blocks(self) -> None:
        blocks = self._space.kernels.block_sums(self.users, self._space.clusters[0])
        self.blocks = self._job.comm.allreduce(blocks).wait()

    def _user_step_tables(self, estimator: Estimator) -> tuple[np.ndarray, np.ndarray]:
        space, terms = self._space, estimator.terms(self.blocks, "user")
        space.kernels.fill_table(self.users, terms.fixed, space.user_table)
        space.kernels.fill_table(self.items, terms.candidates, space.item_table)
        return space.user_table, space.item_table

    def _needs_reseeding(self, blocks: np.ndarray) -> bool:
        """Not with anchors: to fill an empty cluster would renumber half of the largest one."""
        return not self.anchors and not blocks[..., WEIGHT].any(axis=1).all()

    def _move_items(self, keys: Keys) -> None:
        space, backend, clusters = self._space, self._job.backend, self._space.clusters[1]
        for piece, proposal in enumerate(self._proposals):
            self.items.labels[space.pieces[piece]] = backend.xp.concatenate(proposal.wait())
            space.passes.user_sums(piece, self.users, self.items)
        # Every rank has all item sums, and those do not depend on the items' labels.
        blocks = space.kernels.block_sums(self.items, clusters)
        if self._needs_reseeding(blocks):
            rated, labels = self._job.data.item_counts > 0, backend.to_host(self.items.labels)
            labels[rated] = reseeded(labels[rated], keys()[1][rated], clusters)
            self.items.labels[...] = backend.to_device(labels)
            self._space.sum_users(self.users, self.items)
            blocks = space.kernels.block_sums(self.items, clusters)
        self.blocks = blocks.transpose(1, 0, 2)

    def _move_users(self, keys: Keys) -> None:
        space, job, clusters = self._space, self._job, self._space.clusters[0]
        fixed, table = self._user_step_tables(self._estimator)
        costs = space.passes.user_costs(fixed, space.kernels.candidates(table), self.items.labels)
        if self.anchors:
            self.anchors[0].discount(job.backend.xp, costs)
        self.users.labels[...] = space.kernels.cheapest(costs, clusters)
        self._sum_blocks()
        if self._needs_reseeding(self.blocks):
            rated, labels = job.data.user_counts > 0, job.backend.to_host(self.users.labels)
            gathers = [job.comm.allgather(array[rated]) for array in (labels, keys()[0])]
            all_labels, all_keys = (gather.wait() for gather in gathers)
            first = sum(map(len, all_labels[: job.comm.rank]))
            new = reseeded(np.concatenate(all_labels), np.concatenate(all_keys), clusters)
            labels[rated] = new[first : first + np.count_nonzero(rated)]
            self.users.labels[...] = job.backend.to_device(labels)
            self._sum_blocks()

    def _propose_item_labels(self) -> None:
        space, comm = self._space, self._job.comm
        sums = [
            comm.allreduce(space.passes.item_sums(piece, self.users, self.items))
            for piece in range(len(space.pieces))
        ]
        terms = self._estimator.terms(self.blocks, "item")
        space.kernels.fill_table(self.users, terms.candidates, space.user_table)
        tables = space.item_table, space.kernels.candidates(space.user_table)
        self._proposals, self.objective = [], space.constant_cost
        arriving: list[tuple[slice, Pending[np.ndarray]]] = []
        for piece, items in enumerate(space.pieces):
            self.items.sums[items] = sums.pop(0).wait()
            space.kernels.fill_table(self.items.rows(items), terms.fixed, space.item_table[items])
            costs = space.passes.item_costs(piece, *tables, self.users.labels)
            if arriving:
                self._choose(*arriving.pop())
            arriving.append((items, comm.allreduce(costs)))
        self._choose(*arriving.pop())

    def _choose(self, items: slice, pending: Pending[np.ndarray]) -> None:
        """Each rank chooses for its share of a piece's items, and begins to tell the others."""
        space, comm, xp = self._space, self._job.comm, self._job.backend.xp
        costs = pending.wait()
        first, last = (len(costs) * rank // comm.size for rank in (comm.rank, comm.rank + 1))
        share = costs[first:last].astype(np.float32)
        if self.anchors:
            self.anchors[1].discount(xp, share, items.start + first)
        labels = space.kernels.cheapest(share, space.clusters[1])
        self._proposals.append(comm.allgather(labels))
        cost = float(costs[xp.arange(len(costs)), self.items.labels[items]].sum())
        if space.multiplies:  # the costs leave out the fixed table's logarithm
            logs = xp.log(space.item_table[items, : space.clusters[0]])
            # For a sum into a wider type on a GPU, CuPy would compile for seconds.
            terms = self._job.backend.to_host(logs * self.items.sums[items, :, TOTAL])
            cost -= terms.sum(dtype=np.float64)
        self.objective += float(cost)
