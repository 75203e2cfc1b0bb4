"""The decoder for 16-bit PCM WAV files with a canonical header. libsndfile takes several times as long to open one."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from voxfactor.arrays import Ints
from voxfactor.audio.clips import CHUNK_SAMPLE_COUNT, MAX_CHANNELS, MAX_RATE, AudioHeader, make_truncation_error

_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
_SAMPLE_TYPE = np.dtype("<i2")
_COMPRESSED_DATA_MAGIC = (b"wvpk", b"OggS")  # Some encoders put these streams behind a PCM header.

WAV_PREFIX_BYTES = _HEADER.size + 4


def parse_canonical_header(prefix: bytes, file_size: int) -> AudioHeader | None:
    """Return the header of a file of `file_size` bytes that starts with `prefix`, or None if it is not canonical.

    A canonical file has only a format chunk and a data chunk, and every size in it agrees with `file_size`.
    """
    if len(prefix) < WAV_PREFIX_BYTES or prefix.startswith(_COMPRESSED_DATA_MAGIC, _HEADER.size):
        return None
    fields = _HEADER.unpack_from(prefix)
    channel_count, sample_rate = fields[5:7]
    frame_bytes, data_bytes = _SAMPLE_TYPE.itemsize * channel_count, file_size - _HEADER.size
    format_chunk = 16, 1, channel_count, sample_rate, sample_rate * frame_bytes, frame_bytes, 16
    if fields != (b"RIFF", file_size - 8, b"WAVEfmt ", *format_chunk, b"data", data_bytes):
        return None
    if not (0 < channel_count <= MAX_CHANNELS and 0 < sample_rate <= MAX_RATE) or data_bytes % frame_bytes:
        return None
    return AudioHeader(sample_rate, channel_count, data_bytes // frame_bytes)


class WavDecoder:
    """A decoder for an open `file` with the `header` that `parse_canonical_header` returned."""

    is_irregular = has_float_samples = False

    def __init__(self, file: BinaryIO, header: AudioHeader) -> None:
        self._file = file
        self.sample_rate, self.channel_count, self.frame_count, _ = header

    def iter_chunks(self, start: int, stop: int) -> Iterator[Ints]:
        """Yield frames `start` to `stop` as (frame, channel) arrays."""
        frame_bytes = _SAMPLE_TYPE.itemsize * self.channel_count
        max_length = CHUNK_SAMPLE_COUNT // self.channel_count
        for position in range(start, stop, max_length):
            length = min(max_length, stop - position)
            self._file.seek(_HEADER.size + position * frame_bytes)
            content = self._file.read(length * frame_bytes)
            while len(content) < length * frame_bytes:  # An unbuffered read can be short before the end of the file.
                if not (remainder := self._file.read(length * frame_bytes - len(content))):
                    end_seconds = (position + length) / self.sample_rate
                    raise make_truncation_error(f"samples are missing before {end_seconds:.2f} s")
                content += remainder
            yield np.ndarray((length, self.channel_count), _SAMPLE_TYPE, content)
