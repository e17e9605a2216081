"""FPSGD's passes on the CPU: numba kernels on a pool of threads."""
