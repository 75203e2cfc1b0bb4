"""The power spectrum of LANE_COUNT real frames at once, with one frame in each SIMD lane.

The size is N = 16m. With the time n = 16j + l and the bin k = p + mq, Cooley and Tukey's factorisation is
X[k] = Σₗ ω^(lk) Yₗ[p], where ω = exp(−2πi/N) and Yₗ is the DFT of size m of the samples 16j + l. The Yₗ are direct
sums, so m can be any integer, and the outer sum is two passes of radix 4. Real input needs only p ≤ m/2.
"""

from functools import cache

import numpy as np

from voxfactor.arrays import Float32
from voxfactor.jit import jit, simd
from voxfactor.jit.simd import LANE_COUNT, load, load_wide, store

SIZE_MULTIPLE = 16
_POWER_FLOOR = 1e-12  # Far below the dither's spectrum, but its square is a normal float32.
_GROUP_SIZE = 4  # This many of the Yₗ are summed together, which fills eight registers.
_GROUP_LANE_COUNT = _GROUP_SIZE * LANE_COUNT


@cache
def build_fourier_tables(size: int) -> tuple[Float32, Float32]:
    """Return the (p, j, 2) cosines and sines of the inner DFT about its centre, and the (n, 2) parts of ωⁿ."""
    inner_size = size // SIZE_MULTIPLE
    distances = (inner_size - 1) / 2 - np.arange((inner_size + 1) // 2)
    basis = np.exp(2j * np.pi / inner_size * np.outer(np.arange(inner_size // 2 + 1), distances))
    basis[:, distances == 0] /= 2  # The centre is its own mirror image, so folding doubles it.
    twiddles = np.exp(-2j * np.pi / size * np.arange(size))
    return _split_complex(basis), _split_complex(twiddles)


def _split_complex(values: np.ndarray) -> Float32:
    """Return `values` with a new last axis for their real and imaginary parts."""
    return np.stack([values.real, values.imag], axis=-1, dtype=np.float32)


@jit
def compute_power(frames: Float32, basis: Float32, twiddles: Float32, workspace: Float32, power: Float32) -> None:
    """Write |DFT|² of the (time, lane) `frames` to `power`, which is (bin, lane) from 0 Hz to half the rate.

    `basis` and `twiddles` are from `build_fourier_tables`. `workspace` is (2, SIZE_MULTIPLE + len(frames), lane).
    """
    size = len(frames)
    inner_size = size // SIZE_MULTIPLE
    for j in range(basis.shape[1]):
        for time in range(SIZE_MULTIPLE * j, SIZE_MULTIPLE * (j + 1)):
            early, late = load(frames, time), load(frames, time + SIZE_MULTIPLE * (inner_size - 1 - 2 * j))
            store(early + late, workspace, 0, SIZE_MULTIPLE + time)
            store(early - late, workspace, 1, SIZE_MULTIPLE + time)
    for p in range(len(basis)):
        for start in range(0, SIZE_MULTIPLE, _GROUP_SIZE):
            real = imaginary = simd.fill(0, _GROUP_LANE_COUNT)
            for j in range(basis.shape[1]):
                row = SIZE_MULTIPLE * (j + 1) + start
                real = real + basis[p, j, 0] * load_wide(_GROUP_LANE_COUNT, workspace, 0, row)
                imaginary = imaginary + basis[p, j, 1] * load_wide(_GROUP_LANE_COUNT, workspace, 1, row)
            _store_complex(real, imaginary, workspace, start)
        for start in range(4):
            _apply_butterfly(workspace, start, 4, twiddles, 4 * p)
        for start in range(4):
            _apply_butterfly(workspace, 4 * start, 1, twiddles, p + inner_size * start)
            for offset in range(4):
                k = p + inner_size * (start + 4 * offset)
                x, y = load(workspace, 0, 4 * start + offset), load(workspace, 1, 4 * start + offset)
                store(x * x + y * y + _POWER_FLOOR, power, min(k, size - k))


@jit
def _apply_butterfly(values: Float32, start: int, stride: int, twiddles: Float32, exponent: int) -> None:
    """Replace the four complex rows zₐ = values[:, start + a × stride] by the DFT of zₐ ω^(a × exponent)."""
    x0, y0 = load(values, 0, start), load(values, 1, start)
    x1, y1 = _load_rotated(values, start + stride, twiddles, exponent)
    x2, y2 = _load_rotated(values, start + 2 * stride, twiddles, 2 * exponent)
    x3, y3 = _load_rotated(values, start + 3 * stride, twiddles, 3 * exponent)
    x0, y0, x2, y2 = x0 + x2, y0 + y2, x0 - x2, y0 - y2
    x1, y1, x3, y3 = x1 + x3, y1 + y3, x1 - x3, y1 - y3
    _store_complex(x0 + x1, y0 + y1, values, start)
    _store_complex(x2 + y3, y2 - x3, values, start + stride)
    _store_complex(x0 - x1, y0 - y1, values, start + 2 * stride)
    _store_complex(x2 - y3, y2 + x3, values, start + 3 * stride)


@jit
def _load_rotated(values: Float32, row: int, twiddles: Float32, exponent: int) -> tuple[simd.Vector, simd.Vector]:
    x, y = load(values, 0, row), load(values, 1, row)
    cosine, sine = twiddles[np.uintp(exponent), 0], twiddles[np.uintp(exponent), 1]
    return cosine * x - sine * y, cosine * y + sine * x


@jit
def _store_complex(x: simd.Vector, y: simd.Vector, values: Float32, row: int) -> None:
    store(x, values, 0, row)
    store(y, values, 1, row)
