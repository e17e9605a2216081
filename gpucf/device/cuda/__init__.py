"""One NVIDIA GPU, through CuPy."""
