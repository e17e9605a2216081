"""Builds CUDA text into a host library with g++, through a cache on disk."""

import fcntl
import hashlib
import re
import subprocess
from functools import cache
from pathlib import Path

from gpucf.jit.cache_files import private_cache_folder

HERE = Path(__file__).parent
COMPILER = ["g++", "-std=c++20", "-fPIC", "-w", "-fno-exceptions", f"-I{HERE / 'include'}"]
KERNEL_FLAGS = [
    "-O1",
    "-fno-strict-aliasing",
    "-fwrapv",
    "-fno-gnu-unique",  # or two variants of one source would share their static variables
    "-fno-semantic-interposition",
    "-fsanitize=alignment,null,bounds,integer-divide-by-zero",
    "-nostdlib",  # runtime.cpp has the checks' handlers
]

DYNAMIC_SHARED = re.compile(r"extern\s+thread_local\s+(?:__attribute__\S+\s+)?([^;]+?)(\w+)\[\];")
KERNEL = re.compile(r"@kernel\s+void\s+(?:@bounds([^@]+)@\s*)?(\w+)\s*\(")


class CompileError(Exception):
    pass


def cached(key, suffix, write):
    """The file that `write(path)` makes, made once for each key, whichever process asks first."""
    folder = private_cache_folder("tests")
    path = folder / (hashlib.sha256(repr(key).encode()).hexdigest()[:24] + suffix)
    if not path.exists():
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                write(path.with_suffix(".new"))
                path.with_suffix(".new").replace(path)
    return path


def run_compiler(arguments, text):
    done = subprocess.run(
        [*COMPILER, "-xc++", "-", "-xnone", *map(str, arguments)],
        input=text,
        text=True,
        capture_output=True,
    )
    if done.returncode:
        raise CompileError(done.stderr)
    return done.stdout


@cache
def own_sources():
    paths = [Path(__file__), HERE / "runtime.cpp", *sorted((HERE / "include").iterdir())]
    return [path.read_text() for path in paths]


def runtime_library():
    text = (HERE / "runtime.cpp").read_text()
    flags = ["-O2", "-shared", "-fno-semantic-interposition", "-fcf-protection=none", f"-I{HERE}"]
    return cached(own_sources(), ".so", lambda path: run_compiler([*flags, "-o", path], text))


def host_text(code, macros):
    """Preprocess first, so that kernels under an #if or from a macro are found as they are."""
    text = run_compiler(["-E", "-include", "language.h", *macros], code + '#include "export.h"\n')
    exports = [
        f'extern "C" const emulator::Export export_{name} = '
        f"emulator::export_kernel<{name}>({name}, {bounds.strip() or 1024});\n"
        for bounds, name in KERNEL.findall(re.sub(r"(?m)^#.*", "", text))
    ]
    text = re.sub(r"@kernel|@bounds[^@]+@", "", text)
    text = DYNAMIC_SHARED.sub(r"\1* const \2 = (\1*)emulator::dynamic_shared();", text)
    return text + "".join(exports)


def kernel_library(code, options):
    macros = [option for option in options if option.startswith(("-D", "-I"))]

    def write(path):
        link = ["-shared", "-o", path, runtime_library(), "-lm", "-lc", "-lgcc"]
        run_compiler([*KERNEL_FLAGS, *link], host_text(code + "\n", macros))

    return cached((own_sources(), code, macros), ".so", write)
