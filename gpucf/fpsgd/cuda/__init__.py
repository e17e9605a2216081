"""FPSGD's passes on a GPU: CuPy launchers for the sources in kernels/."""
