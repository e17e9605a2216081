"""A pytest plugin that keeps only the tests that reach the CUDA device, for bench/gpu_check.py."""

import inspect
import re

# Other modules are not even imported: a GPU machine may lack the packages that they need.
MENTION = re.compile(r"cuda|\bgpu\b|def test\w+\([^)]*\b(device|backend)\b")


def pytest_ignore_collect(collection_path):
    if collection_path.name.startswith("test_") and collection_path.suffix == ".py":
        return None if MENTION.search(collection_path.read_text()) else True
    return None


def reaches_the_device(item):
    if "device" in item.fixturenames:
        return item.callspec.params["device"] == "cuda"
    source = inspect.getsource(item.function)
    return "gpu" in item.fixturenames or "cuda_device" in source or "gpucf_command" in source


def pytest_collection_modifyitems(items):
    items[:] = filter(reaches_the_device, items)
