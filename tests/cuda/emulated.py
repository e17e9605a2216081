"""Runs gpucf, or a script, with the emulator in place of CuPy.

python -m tests.cuda.emulated train ratings.csv --device cuda
mpiexec -n 2 python -m tests.cuda.emulated script.py
"""

import runpy
import sys

from tests.cuda.device import emulated_cupy

if __name__ == "__main__":
    with emulated_cupy():
        if sys.argv[1:] and sys.argv[1].endswith(".py"):
            del sys.argv[0]
            runpy.run_path(sys.argv[0], run_name="__main__")
        else:
            runpy.run_module("gpucf", run_name="__main__")
