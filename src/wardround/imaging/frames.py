"""Open one image or clip of any format, and decode its frames."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from PIL import Image

from wardround.core.errors import InputError
from wardround.core.files import require_not_pipe
from wardround.imaging.formats.bitmaps import decode_picture
from wardround.imaging.formats.recording import FIRST_READER, LATEST_READER, Recording
from wardround.imaging.images import UNREAD_SUFFIXES, VIDEO_SUFFIXES, is_dicom

STALE_REGION = (
    "DICOM files whose ultrasound region (0018,6011) does not fit their pixels, as after resizing, "
    "so that the whole picture is used and its calibration is not"
)


def open_recording(path: Path, reader_version: int = LATEST_READER) -> Recording:
    """Open a file with its format's reader. DICOM and video libraries load only if needed."""
    require_not_pipe(path)
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        raise InputError(f"{path} is in a format that is not read. Convert it to PNG or MP4.")
    if is_dicom(path):
        from wardround.imaging.dicom.reading import open_dicom

        return open_dicom(path, reader_version)
    if suffix in VIDEO_SUFFIXES:
        from wardround.imaging.formats.video import decode_video, stretch_of_video

        stretch = stretch_of_video(path) if reader_version > FIRST_READER else None
        return Recording(path, partial(decode_video, path), stretch=stretch)
    return Recording(path, partial(decode_picture, path, reader_version))


class FrameReader:
    """Reads frames as a model sees them. A clip that is read in order is decoded only once."""

    def __init__(self) -> None:
        self._source: tuple[Path, int] | None = None
        self._frames: Iterator[Image.Image] = iter(())
        self._next = 0

    def read(self, path: Path, frame: int = 0, reader_version: int = LATEST_READER) -> Image.Image:
        if (path, reader_version) != self._source or frame < self._next:
            recording = open_recording(path, reader_version)
            self._source, self._next = (path, reader_version), 0
            self._frames = map(recording.seen, recording.frames())
        skipped, self._next = frame - self._next, frame + 1
        for image in islice(self._frames, skipped, None):
            return image
        raise InputError(f"{path} has changed since it was checked: it has no frame {frame}.")
