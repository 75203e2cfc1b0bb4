"""The decoder for canonical WAV files agrees with libsndfile, and leaves every other file to the other decoders."""

import io
import os

import numpy as np
import pytest
import soundfile

from voxfactor.audio import Clip, as_mono, decoders, read_audio
from voxfactor.audio.clips import CHUNK_SAMPLE_COUNT, DecodeError
from voxfactor.audio.wav import WAV_PREFIX_BYTES, WavDecoder, parse_canonical_header

RATE = 8000


def encode_noise(frame_count, channel_count=1, **options):
    samples = np.random.default_rng(0).integers(-(2**15), 2**15, (frame_count, channel_count), np.int16)
    output = io.BytesIO()
    soundfile.write(output, samples, RATE, **{"format": "WAV"} | options)
    return output.getvalue()


def parse_content(content):
    return parse_canonical_header(content[:WAV_PREFIX_BYTES], len(content))


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("start, end", [(None, None), (0.5, 1), (1, 33)])
def test_samples_equal_those_of_libsndfile(channel_count, start, end):
    content = encode_noise(CHUNK_SAMPLE_COUNT + 9000, channel_count)
    assert parse_content(content) == (RATE, channel_count, CHUNK_SAMPLE_COUNT + 9000, False)
    expected = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0][:, -1]
    samples = read_audio(Clip("recording", channel_count - 1, start, end), RATE, content)
    np.testing.assert_array_equal(samples, expected if start is None else expected[int(start * RATE) : end * RATE])


def test_any_changed_header_byte_is_not_canonical():
    content = encode_noise(100)
    for index in range(44):
        assert parse_content(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]) is None


def test_other_sizes_and_encodings_are_not_canonical():
    content = encode_noise(100)
    variants = [content[:-2], content[:20], content + content, content[:44] + b"wvpk" + content[48:]]
    variants += [encode_noise(100, subtype=subtype) for subtype in ("PCM_24", "PCM_U8", "ULAW", "FLOAT")]
    assert not any(map(parse_content, [*variants, encode_noise(100, endian="BIG")]))


def test_short_reads_are_continued():
    class ShortReadFile(io.BytesIO):
        def read(self, size=-1):
            return super().read(min(size, 101))

    content = encode_noise(1000)
    (chunk,) = WavDecoder(ShortReadFile(content), parse_content(content)).iter_chunks(0, 1000)
    assert chunk.tobytes() == content[44:]


def test_file_truncated_after_opening_is_rejected(tmp_path):
    path = tmp_path / "noise.wav"
    path.write_bytes(encode_noise(1000))
    with decoders.open_decoder(Clip(str(path))) as decoder:
        os.truncate(path, 500)
        with pytest.raises(DecodeError, check=lambda error: error.code == "truncated_audio"):
            list(decoder.iter_chunks(0, 1000))


def test_result_never_shares_memory_with_the_input_array():
    samples = np.zeros(RATE, np.float32)
    assert not np.shares_memory(as_mono(samples, RATE, RATE), samples)
