"""A pydicom decoder plugin for 12-bit and lossless JPEG, which Pillow does not read.

pydicom's own choices are pylibjpeg-libjpeg, which is under the GPL, and GDCM, which reads no 12-bit
lossy JPEG. This one calls libjpeg-turbo through imagecodecs.
"""

from pydicom.pixels.decoders.base import DecodeRunner

_END_OF_IMAGE = b"\xff\xd9"


def is_available(uid: str) -> bool:
    return True


def decode_frame(src: bytes, runner: DecodeRunner) -> bytes:
    import imagecodecs

    if _END_OF_IMAGE not in src:  # libjpeg would fill in the missing rows
        raise ValueError("a frame is cut short")
    # Asking for the same colour space in and out leaves the samples as they are stored.
    space = "RGB" if runner.samples_per_pixel == 3 else None
    samples = imagecodecs.jpeg_decode(src, colorspace=space, outcolorspace=space)
    runner.set_option("bits_allocated", 8 * samples.itemsize)
    runner.set_option("bits_stored", min(runner.bits_stored, 8 * samples.itemsize))
    runner.set_option("planar_configuration", 0)
    return bytes(samples.data)
