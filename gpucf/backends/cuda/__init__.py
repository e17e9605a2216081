"""The CUDA back end: CuPy launchers for the sources in kernels/."""
