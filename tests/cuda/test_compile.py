"""Every variant of every CUDA source compiles with NVRTC, and keeps its variables in registers."""

import importlib
import pkgutil
import re
from pathlib import Path

import pytest

from gpucf.device.cuda import probe
from gpucf.device.cuda.sources import KERNELS, compile_options, source_text
from tests.cuda import variants
from tests.cuda.emulator.build import cached

ARCHITECTURES = ["80", "90"]


def all_variants():
    listed = [
        variant
        for module in pkgutil.iter_modules(variants.__path__, f"{variants.__name__}.")
        for variant in importlib.import_module(module.name).VARIANTS
    ]
    covered = {Path(file).name for file, _ in listed}
    return listed + [(p.name, {}) for p in sorted(KERNELS.glob("*.cu")) if p.name not in covered]


def resource_report(file, constants, architecture):
    """What ptxas says of registers, stack and spills, under the options that CuPy adds."""
    nvrtc = probe.import_cupy().cuda.nvrtc
    text = source_text(file)
    options = [*compile_options(constants), "-ftz=true", "--device-as-default-execution-space"]
    options += [f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    if nvrtc.getVersion() >= (12, 9):
        options.append("--no-cache")  # given a driver, a cached build would come with no report
    if "#include <" in text:
        from cuda.pathfinder import find_nvidia_header_directory

        options.append(f"-I{find_nvidia_header_directory('cudart')}")

    def write(path):
        program = nvrtc.createProgram(text, Path(file).name, [], [])
        try:
            nvrtc.compileProgram(program, options)
            path.write_text(nvrtc.getProgramLog(program).rstrip("\0"))
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program), pytrace=False)
        finally:
            nvrtc.destroyProgram(program)

    return cached((text, options, nvrtc.getVersion()), ".txt", write).read_text()


def local_memory_bytes(report):
    sizes = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", report)
    assert sizes, f"ptxas gave no report:\n{report}"
    return sum(map(int, sizes))


def label(value):
    if isinstance(value, dict):
        return ",".join(f"{name}={constant}" for name, constant in value.items())
    return Path(value).name


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("file", "constants"), all_variants(), ids=label)
def test_compiles_without_spills_or_warnings(file, constants, architecture):
    report = resource_report(file, constants, architecture)
    assert local_memory_bytes(report) == 0, report
    assert "warning" not in report, report


def test_an_array_in_local_memory_is_noticed(tmp_path):
    source = tmp_path / "spill.cu"
    source.write_text("""
        extern "C" __global__ void spill(int* data) {
          int table[64];
          for (int i = 0; i < 64; i++) table[data[i]] = i;
          data[0] = table[data[1]];
        }""")
    assert local_memory_bytes(resource_report(source, {}, "90")) > 0
