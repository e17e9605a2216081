"""Starting MPI as srun --mpi=pmi2 would, in a process of its own."""

import os
import subprocess
import sys

import pytest

from tests.ranks.launching import ROOT

# PMI_FD is only there to be seen. With no Slurm at its other end, MPI starts as a lone rank.
PROGRAM = """
import os
from gpucf.comm import launch

start = launch._start_under_pmi2
launch._start_under_pmi2 = lambda: (os.environ.pop("PMI_FD"), start())
mpi = launch.import_mpi()
assert mpi.Query_thread() == mpi.THREAD_MULTIPLE
print(os.environ.get("MPIR_CVAR_CH4_NETMOD"))
"""
SRUN = {"SLURM_STEP_NUM_TASKS": "1", "PMI_FD": "9"}


@pytest.mark.parametrize(
    ("variables", "transport"),
    [(SRUN, "ofi"), (SRUN | {"MPIR_CVAR_CH4_NETMOD": "ucx"}, "ucx"), ({}, "None")],
)
def test_mpich_avoids_ucx_under_srun_unless_it_is_asked_for(variables, transport):
    loopback = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "UCX_NET_DEVICES": "lo"}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env=os.environ | loopback | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout.strip()) == (0, transport), done.stderr
