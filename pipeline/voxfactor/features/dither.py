"""Excerpts of a recording, in which runs of digital zeros are replaced by low-level noise."""

import numpy as np

from voxfactor.arrays import Float32
from voxfactor.jit import jit

DITHER_AMPLITUDE = 1.75e-5  # Relative to full scale; about half a 16-bit quantisation step.
SILENCE_POWER = DITHER_AMPLITUDE**2 / 3  # The power of the dither.
_MIN_RUN_LENGTH = 16  # In samples. Quiet 16-bit audio has shorter runs by chance.


@jit
def slice_with_dither(samples: Float32, start: int, stop: int) -> Float32:
    """Return a copy of samples[start:stop], mirrored beyond the recording's ends, with uniform noise in runs of zeros.

    The noise is a hash of each sample's position and the recording's length. Overlapping excerpts therefore agree,
    and the full recording is never copied.
    """
    padded_start = start - _MIN_RUN_LENGTH
    excerpt = slice_mirrored(samples, padded_start, stop + _MIN_RUN_LENGTH)
    index = 0
    while index < len(excerpt):  # Every run that is long enough contains one of the samples that this tests.
        if excerpt[index] == 0:
            run_start = index
            while run_start > 0 and excerpt[run_start - 1] == 0:
                run_start -= 1
            while index < len(excerpt) and excerpt[index] == 0:
                index += 1
            if index - run_start >= _MIN_RUN_LENGTH:
                for position in range(run_start, index):
                    excerpt[position] = DITHER_AMPLITUDE * _hash_to_uniform(
                        (len(samples) << 32) + padded_start + position
                    )
        index += _MIN_RUN_LENGTH
    return excerpt[_MIN_RUN_LENGTH:-_MIN_RUN_LENGTH]


@jit
def slice_mirrored(samples: Float32, start: int, stop: int) -> Float32:
    """Return a copy of samples[start:stop], mirrored beyond the ends of `samples`, which must not be empty."""
    length = len(samples)
    excerpt = np.empty(stop - start, np.float32)
    low, high = max(start, 0), min(stop, length)
    source, target = samples[low:high], excerpt[low - start : high - start]
    for index in range(len(source)):
        target[index] = source[index]
    for padding_range in (range(start, low), range(high, stop)):
        for position in padding_range:
            phase = position % (2 * length)
            excerpt[position - start] = samples[min(phase, 2 * length - 1 - phase)]
    return excerpt


@jit
def _hash_to_uniform(counter: int) -> float:
    """Return a number in [−1, 1) from the SplitMix64 generator of Steele, Lea and Flood (2014)."""
    bits = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(bits >> np.uint64(11)) / 2.0**52 - 1
