"""Tell from a compressed frame's first bytes how it is encoded, and choose its decoder.

An archive that recompresses a file does not always update its header, so the frame is believed.
"""

import struct
from typing import NamedTuple

from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

from wardround.imaging.dicom import deep_jpeg

_DEEP_JPEG = "wardround"
#: Fixed, so that pixels do not depend on what else is installed.
DECODERS = {
    uid.JPEGBaseline8Bit: "pillow",
    **dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), _DEEP_JPEG),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
    uid.RLELossless: "pydicom",
}
for _syntax, _plugin in DECODERS.items():
    if _plugin == _DEEP_JPEG:
        get_decoder(_syntax).add_plugin(_plugin, (deep_jpeg.__name__, "decode_frame"))

_JPEG_START = b"\xff\xd8"
_JPEG_2000_START, _JP2_START = b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0cjP  "
# The markers that begin a JPEG's frame header (ITU-T T.81, table B.1, and T.87).
_LOSSY, _LOSSLESS, _JPEG_LS = (0xC0, 0xC1, 0xC2), 0xC3, 0xF7
_ADOBE = 0xEE


class Encoding(NamedTuple):
    syntax: uid.UID
    #: The frame's own rows, columns and samples per pixel, if it states them.
    shape: tuple[int, int, int] | None = None
    #: Pillow returns RGB for a JPEG with Adobe's marker, whatever DICOM's header says.
    decodes_to_rgb: bool = False


def encoding_of(frame: bytes, declared: uid.UID) -> Encoding:
    if frame.startswith(_JPEG_START):
        return _jpeg_encoding(frame) or Encoding(declared)
    if frame.startswith((_JPEG_2000_START, _JP2_START)):
        start = frame.index(_JPEG_2000_START)
        right, bottom, left, top = struct.unpack_from(">4I", frame, start + 8)
        (samples,) = struct.unpack_from(">H", frame, start + 40)
        syntax = declared if declared in uid.JPEG2000TransferSyntaxes else uid.JPEG2000
        return Encoding(syntax, (bottom - top, right - left, samples))
    # A run-length frame begins with its number of segments, and the first begins at byte 64.
    is_run_length = frame[1:8] == b"\0\0\0\x40\0\0\0"
    return Encoding(uid.RLELossless if is_run_length else declared)


def _jpeg_encoding(frame: bytes) -> Encoding | None:
    place, has_adobe_marker = 2, False
    while frame[place : place + 1] == b"\xff":
        marker, length = struct.unpack_from(">BH", frame, place + 1)
        if marker in (*_LOSSY, _LOSSLESS, _JPEG_LS):
            bits, rows, columns, samples = struct.unpack_from(">BHHB", frame, place + 4)
            lossy = uid.JPEGBaseline8Bit if bits == 8 else uid.JPEGExtended12Bit
            syntax = {_LOSSLESS: uid.JPEGLossless, _JPEG_LS: uid.JPEGLSLossless}.get(marker, lossy)
            as_rgb = has_adobe_marker and syntax == uid.JPEGBaseline8Bit
            # A JPEG may give 0 rows here, and their number after its pixels.
            return Encoding(syntax, (rows, columns, samples) if rows else None, as_rgb)
        has_adobe_marker |= marker == _ADOBE
        place += 1 if marker == 0xFF else 2 + length  # 0xFF is a fill byte
    return None
