"""`gpucf train`, with a fault on the last rank in the second epoch: `raise`, or a signal's name."""

import os
import signal
import sys

from gpucf.cli.app import main
from gpucf.fpsgd.trainer import FactorTrainer

if __name__ == "__main__":
    fault, *words = sys.argv[1:]
    run_epoch = FactorTrainer.run_epoch

    def faulty(self, epoch):
        if epoch == 2 and self.job.comm.rank == self.job.comm.size - 1:
            if fault == "raise":
                raise ZeroDivisionError("planted")
            os.kill(os.getpid(), getattr(signal, fault))
        return run_epoch(self, epoch)

    FactorTrainer.run_epoch = faulty
    raise SystemExit(main(["train", *words]))
