"""The bandwidth of the speech in a recording, measured from the signal independently of its sample rate."""

import numpy as np

from voxfactor.arrays import FLOAT32_NORM, Float32

_BAND_HZ = 250
_FRAME_SECONDS = 0.032
_CHUNK_FRAMES = 1024
_ACTIVE_RANGE_DB = 35  # Frames further below the peak level are pauses.
_MIN_BURST_DB = 10  # Relative to the band's median. Stationary noise and dither stay below this.
_MAX_BURST_DEPTH_DB = 33  # Below the frame's level. Companding noise follows the signal at about −50 dB.
_MIN_BURST_FRACTION = 0.015


def estimate_bandwidth(samples: Float32, rate: int, reference_hz: float, max_drop_db: float) -> float:
    """Return the upper edge in Hz of the highest 250 Hz band that contains signal.

    A band contains signal if it has bursts, such as those of fricatives and formants. Noise can mask bursts, so a band
    also counts if its mean level is within `max_drop_db` of that of the 750 Hz below `reference_hz`, which rules out a
    low-pass filter between them.
    """
    power = _compute_band_powers(samples, rate)
    frame_power = power[:, 1:].sum(axis=1, keepdims=True)
    is_active = frame_power[:, 0] >= np.percentile(frame_power, 99) * 10 ** (-_ACTIVE_RANGE_DB / 10)
    power, frame_power = power[is_active], frame_power[is_active]
    is_burst = (power > np.median(power, axis=0) * 10 ** (_MIN_BURST_DB / 10)) & (
        power > frame_power * 10 ** (-_MAX_BURST_DEPTH_DB / 10)
    )
    has_bursts = is_burst.sum(axis=0) >= max(_MIN_BURST_FRACTION * len(power), 2)
    mean_power, reference_end = power.mean(axis=0), round(reference_hz / _BAND_HZ)
    has_no_drop = mean_power > mean_power[reference_end - 3 : reference_end].mean() * 10 ** (-max_drop_db / 10)
    return float(_BAND_HZ * (np.flatnonzero(has_bursts | has_no_drop).max(initial=-1) + 1))


def _compute_band_powers(samples: Float32, rate: int) -> Float32:
    """Return the (frame, band) powers of consecutive frames with a Blackman window, whose leakage is negligible."""
    length = round(_FRAME_SECONDS * rate)
    samples = np.pad(samples, (0, length - len(samples))) if len(samples) < length else samples
    frames = samples[: len(samples) // length * length].reshape(-1, length)
    window = np.blackman(length).astype(np.float32)
    edges = np.rint(np.arange(0, rate / 2 + 1, _BAND_HZ) * length / rate).astype(int)
    chunks = []
    for start in range(0, len(frames), _CHUNK_FRAMES):
        spectra = np.fft.rfft(frames[start : start + _CHUNK_FRAMES] * window, norm=FLOAT32_NORM)[:, : edges[-1]]
        chunks.append(np.add.reduceat(np.square(np.abs(spectra)), edges[:-1], axis=1))
    return np.concatenate(chunks)
