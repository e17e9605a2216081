"""The variants of each CUDA source that test_compile.py builds with NVRTC.

Any module here may hold `VARIANTS`, a list of (file, constants) as `CudaBackend.kernel` takes them.
A source that no module lists is built once, with no constants.
"""
