"""Linear filters, applied by FFT in single precision."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voxfactor.arrays import FLOAT32_NORM, Float32, Float64

_BATCH_SAMPLE_COUNT = 2**16  # Samples per FFT batch: large enough for SIMD, small enough to stay in cache.


class Filter:
    """An FIR filter. The tap at index `centre` is time zero, so the filter adds no delay."""

    def __init__(self, taps: Float32, centre: int) -> None:
        self.length, self._centre = len(taps), centre
        self._fft_size = max(256, 2 ** (3 * len(taps)).bit_length())
        self._spectrum = np.fft.rfft(taps, self._fft_size) * self._fft_size  # cancels the norm in `__call__`

    @classmethod
    def from_gains(cls, gain_function: Callable[[Float64], Float64], rate: int, seconds: float) -> "Filter":
        """Design a linear-phase filter of duration `seconds` by the window method.

        `gain_function` maps frequencies in Hz to amplitude gains.
        """
        half_length = round(seconds * rate / 2)
        ideal_taps = np.fft.irfft(gain_function(np.linspace(0, rate / 2, 8 * half_length + 1)))
        taps = np.roll(ideal_taps, half_length)[: 2 * half_length + 1] * np.hanning(2 * half_length + 1)
        return cls(taps.astype(np.float32), half_length)

    def __call__(self, samples: Float32) -> Float32:
        """Return the filtered `samples`, with the same length, by the overlap-save method."""
        overlap = self.length - 1
        hop = self._fft_size - overlap
        output = np.empty((len(samples) // hop + 1, hop), np.float32)
        padded = np.zeros(output.size + overlap, np.float32)
        padded[overlap - self._centre :][: len(samples)] = samples
        windows = sliding_window_view(padded, self._fft_size)[::hop]
        batch_size = max(_BATCH_SAMPLE_COUNT // self._fft_size, 4)
        for start in range(0, len(windows), batch_size):
            spectra = np.fft.rfft(windows[start : start + batch_size], norm=FLOAT32_NORM)
            spectra *= self._spectrum
            output[start : start + batch_size] = np.fft.irfft(spectra)[:, overlap:]
        return output.ravel()[: len(samples)]


def find_fast_fft_length(min_length: int) -> int:
    """Return the least length from `min_length` with no prime factor above 5. Importing SciPy's takes 0.1 s."""
    exponents = range(min_length.bit_length())
    odd_factors = (3**threes * 5**fives for threes in exponents for fives in exponents)
    return min(factor << ((min_length - 1) // factor).bit_length() for factor in odd_factors)
