"""Open one image or clip of any format, and decode its frames."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from PIL import Image

from wardround.core.errors import InputError
from wardround.core.files import require_not_pipe
from wardround.imaging.formats.bitmaps import decode_picture
from wardround.imaging.formats.recording import Recording
from wardround.imaging.images import UNREAD_SUFFIXES, VIDEO_SUFFIXES, is_dicom

STALE_REGION = (
    "DICOM files whose ultrasound region (0018,6011) does not fit their pixels, as after resizing, "
    "so that the whole picture is used and its calibration is not"
)


def open_recording(path: Path) -> Recording:
    """Open a file with its format's reader. DICOM and video libraries load only if needed."""
    require_not_pipe(path)
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        raise InputError(f"{path} is in a format that is not read. Convert it to PNG or MP4.")
    if is_dicom(path):
        from wardround.imaging.dicom.reading import open_dicom

        return open_dicom(path)
    if suffix in VIDEO_SUFFIXES:
        from wardround.imaging.formats.video import decode_video

        return Recording(path, partial(decode_video, path))
    return Recording(path, partial(decode_picture, path))


class FrameReader:
    """Reads frames as a model sees them. A clip that is read in order is decoded only once."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._frames: Iterator[Image.Image] = iter(())
        self._next = 0

    def read(self, path: Path, frame: int = 0) -> Image.Image:
        if path != self._path or frame < self._next:
            recording = open_recording(path)
            self._path, self._next = path, 0
            self._frames = map(recording.seen, recording.frames())
        skipped, self._next = frame - self._next, frame + 1
        for image in islice(self._frames, skipped, None):
            return image
        raise InputError(f"{path} has changed since it was checked: it has no frame {frame}.")
