"""ALS's self-check passes sound kernels, and notices a fault in each of them."""

import pytest

from gpucf.als.cuda.self_check import als_check
from gpucf.device.cuda import backend
from gpucf.device.cuda.self_check import WrongResultError


@pytest.mark.parametrize("width", [16, 128])
def test_sound_kernels_pass(gpu, width):
    als_check(width).run(gpu)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ keep * row.direction.at[i]", ""),
        ("sum += partials[", "sum = partials["),
        ("sum += confidences[", "sum = confidences["),
        ("(unsigned char)keys[at]", "1"),
    ],
)
def test_a_broken_kernel_fails(gpu, monkeypatch, old, new):
    intact = backend.source_text
    monkeypatch.setattr(backend, "source_text", lambda file: intact(file).replace(old, new))
    with pytest.raises(WrongResultError):
        als_check(16).run(gpu)
