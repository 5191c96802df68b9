"""Open a DICOM image and decode its stored values, also where its header contradicts them."""

import io
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

import pydicom
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import generate_fragments, generate_frames, parse_basic_offsets
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import convert_color_space
from pydicom.pixels.utils import as_pixel_options

from wardround.core.errors import InputError
from wardround.core.files import require_not_pipe
from wardround.imaging.dicom.compression import DECODERS, Encoding, encoding_of
from wardround.imaging.dicom.pixel_repairs import (
    is_meant_as_clip,
    is_ybr,
    layout_of,
    within_bits_stored,
)
from wardround.imaging.formats.recording import (
    FIRST_READER,
    LATEST_READER,
    UndecodableError,
    decoding,
    refuse_past_limits,
)

_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_UNDEFINED_LENGTH = 0xFFFF_FFFF
_ITEM_TAG = b"\xfe\xff\x00\xe0"
_GREY_KINDS = ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR")

# pydicom reads such a file correctly, and would warn each time that it is opened.
warnings.filterwarnings("ignore", "Expected (ex|im)plicit VR, but found", module="pydicom")


class DicomImage:
    """A DICOM file whose header has been read. Any fault raises an InputError that names it.

    image = DicomImage(path)
    for stored in image.stored_frames():
        values = apply_modality_lut(stored, image.header)
    """

    def __init__(self, path: Path) -> None:
        require_not_pipe(path)
        self.path = path
        with decoding(path):
            # This finds a truncated file without decoding it, which can take minutes.
            #: All of the data set but its pixels.
            self.header = header = pydicom.dcmread(path, defer_size="256 KB", force=True)
            self._keyword = next((keyword for keyword in _KEYWORDS if keyword in header), "")
            if not self._keyword:
                raise UndecodableError(
                    f"{path} is cut short, or is not a DICOM image: it has no whole Pixel Data "
                    "(7FE0,0010). Export it again, or remove it."
                )
            element = header.get_item(self._keyword, keep_deferred=True)
            self._element = cast(RawDataElement, element)
            del header[self._keyword]
            self.syntax = uid.UID(header.file_meta.get("TransferSyntaxUID") or "")
            self.frame_count = int(header.get("NumberOfFrames") or 1)
            refuse_past_limits(path, header.Columns, header.Rows, self.frame_count)

    @property
    def is_video(self) -> bool:
        return self.syntax in uid.MPEGTransferSyntaxes

    def video_stream(self) -> BinaryIO:
        with decoding(self.path), self._pixel_data() as data:
            parse_basic_offsets(data)
            return io.BytesIO(b"".join(generate_fragments(data)))

    def stored_frames(self, reader_version: int = LATEST_READER) -> Iterator[NDArray[Any]]:
        """Yield each frame's values before any look-up table, as rows x columns, or x 3 for RGB."""
        repair = reader_version > FIRST_READER
        with decoding(self.path), self._pixel_data() as data:
            options = self._stated_options()
            is_encapsulated = self._is_encapsulated(data)
            if repair:
                self._correct_layout(data, options, is_encapsulated=is_encapsulated)
            bits_stored = options["bits_stored"]
            high_bit = self.header.get("HighBit") or 0
            if is_encapsulated:
                encoding = self._fit_to_first_frame(data, options, repair=repair)
            else:
                encoding = self._fit_to_length(data, options, repair=repair)
            if repair and bits_stored <= high_bit < options["bits_allocated"]:
                options["bits_stored"] = high_bit + 1
            frames = get_decoder(encoding.syntax).iter_array(
                data, raw=True, decoding_plugin=DECODERS.get(encoding.syntax, ""), **options
            )
            count = 0
            for count, (stored, facts) in enumerate(frames, 1):
                if stored.ndim == 2:
                    yield within_bits_stored(stored, bits_stored, high_bit) if repair else stored
                    continue
                if count == 1:
                    ybr = str(facts["photometric_interpretation"]).startswith("YBR_FULL")
                    if repair:
                        ybr = is_ybr(stored, declared=ybr and not encoding.decodes_to_rgb)
                yield convert_color_space(stored, "YBR_FULL", "RGB") if ybr else stored
            if count < self.frame_count:
                raise ValueError(f"it has {count} of its {self.frame_count} frames")

    def _pixel_data(self) -> BinaryIO:
        """Open the file at the first byte of its pixels."""
        if self.syntax == uid.DeflatedExplicitVRLittleEndian:
            return io.BytesIO(pydicom.dcmread(self.path, force=True)[self._keyword].value)
        file = self.path.open("rb")
        file.seek(self._element.value_tell)
        return file

    def _is_encapsulated(self, data: BinaryIO) -> bool:
        start = data.read(len(_ITEM_TAG))
        data.seek(-len(start), io.SEEK_CUR)
        return start == _ITEM_TAG or self._element.length == _UNDEFINED_LENGTH

    def _stated_options(self) -> dict[str, Any]:
        """Return the header's description of the pixels, with empty items filled in."""
        stated = as_pixel_options(self.header, number_of_frames=self.frame_count)
        options: dict[str, Any] = {
            "samples_per_pixel": 1,
            "planar_configuration": 0,
            "pixel_representation": 0,
            "pixel_keyword": self._keyword,
            "pixel_vr": self._element.VR,
        } | {key: value for key, value in stated.items() if value is not None}
        allocated = self.header.BitsAllocated
        options["bits_stored"] = min(options.get("bits_stored") or allocated, allocated)
        _set_samples(options, options["samples_per_pixel"])
        return options

    def _correct_layout(
        self, data: BinaryIO, options: dict[str, Any], *, is_encapsulated: bool
    ) -> None:
        if not is_encapsulated:
            options |= layout_of(self._element.length, self.header, options)
            _set_samples(options, options["samples_per_pixel"])
        elif self.frame_count == 1 and is_meant_as_clip(self.header):
            start = data.tell()
            parse_basic_offsets(data)
            # A frame may have several fragments, and each frame begins as the first one does.
            starts = [fragment[:4] for fragment in generate_fragments(data)]
            options["number_of_frames"] = starts.count(starts[0])
            data.seek(start)
        if (count := options["number_of_frames"]) > self.frame_count:
            refuse_past_limits(self.path, self.header.Columns, self.header.Rows, count)
            self.frame_count = self.header.NumberOfFrames = count

    def _fit_to_first_frame(
        self, data: BinaryIO, options: dict[str, Any], *, repair: bool
    ) -> Encoding:
        start = data.tell()
        encoding = encoding_of(next(generate_frames(data, number_of_frames=1)), self.syntax)
        data.seek(start)
        if encoding.syntax not in DECODERS:
            raise InputError(
                f"{self.path} is compressed in a way that is not read: its header says "
                f"{self.syntax.name or 'nothing'} (0002,0010). Export it uncompressed."
            )
        if encoding.shape:
            rows, columns, samples = encoding.shape
            if max(rows, columns) >= 2**16:
                raise ValueError(f"a frame says that it is {columns} x {rows}")
            refuse_past_limits(self.path, columns, rows, self.frame_count)
            _set_samples(options, samples)
            if repair:
                options |= {"rows": rows, "columns": columns, "planar_configuration": 0}
        if encoding.syntax == uid.JPEGBaseline8Bit:
            options |= {"bits_allocated": 8, "bits_stored": min(options["bits_stored"], 8)}
        if encoding.syntax == uid.JPEGExtended12Bit:
            options |= {"bits_allocated": 16, "bits_stored": 12}
        return encoding

    def _fit_to_length(self, data: BinaryIO, options: dict[str, Any], *, repair: bool) -> Encoding:
        start = data.tell()
        length = min(self._element.length, data.seek(0, io.SEEK_END) - start)
        data.seek(start)
        sizes = (options[key] for key in ("rows", "columns", "number_of_frames", "bits_allocated"))
        one_sample = math.prod(sizes) / 8
        samples = options["samples_per_pixel"]
        if options["photometric_interpretation"] == "YBR_FULL_422":
            # Decompressing restores the halved colour samples, but often not this tag.
            if repair and length >= 3 * one_sample:
                options["photometric_interpretation"] = "YBR_FULL"
            else:
                samples = 2
        if length < samples * one_sample:
            raise UndecodableError(
                f"{self.path} is cut short: it has {length:,} bytes of pixels, and its header "
                f"describes {math.ceil(samples * one_sample):,}. Export it again, or remove it."
            )
        big_endian = self.header.original_encoding[1] is False
        return Encoding(uid.ExplicitVRBigEndian if big_endian else uid.ExplicitVRLittleEndian)


def _set_samples(options: dict[str, Any], samples: int) -> None:
    """Set the samples per pixel, and a Photometric Interpretation that is possible with them."""
    kind = str(options.get("photometric_interpretation") or "").upper()
    if samples == 1:
        kind = kind if kind in _GREY_KINDS else "MONOCHROME2"
    elif not kind.startswith("YBR"):
        kind = "RGB"
    options |= {"samples_per_pixel": samples, "photometric_interpretation": kind}
