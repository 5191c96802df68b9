"""Decode MP4, MOV and AVI clips, and the video inside a DICOM file, through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.video.stream import VideoStream
from PIL import Image

from wardround.core.errors import InputError
from wardround.imaging.formats.recording import Stretch, decoding, refuse_past_limits

# FFmpeg goes by a file's content, and would follow a disguised playlist to other files or hosts.
_IN_FILES = "mov,avi"
_IN_DICOM = "mov,mpegts,mpeg,mpegvideo,h264,hevc"


def decode_video(path: Path, inside: BinaryIO | None = None) -> Iterator[Image.Image]:
    """Yield the frames in grey, in display order, and rotated as the file says.

    `inside` is the stream that the file holds, if it is DICOM.
    """
    with _opened(path, inside) as (container, stream):
        last_tick = 0
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise ValueError("a frame is cut short or corrupt")
            last_tick = packet.dts or last_tick
            for frame in packet.decode():
                # Converting through RGB expands video's limited range of greys.
                grey = Image.fromarray(frame.to_ndarray(format="rgb24")).convert("L")
                yield grey.rotate(frame.rotation, expand=True)
        # An AVI file cut between frames raises no error, so compare with its header's count.
        if container.format.name == "avi" and last_tick + 1 < stream.frames:
            raise ValueError(f"it is cut short, at frame {last_tick + 1} of {stream.frames}")


def stretch_of_video(path: Path, inside: BinaryIO | None = None) -> Stretch | None:
    """Say how a player stretches the frames, if their pixels are not square."""
    with _opened(path, inside) as (container, stream):
        aspect = float(stream.sample_aspect_ratio or 1)
        if aspect == 1 or (frame := next(container.decode(stream), None)) is None:
            return None
        if frame.rotation % 180:
            return Stretch.by((frame.height, frame.width), down=aspect)
        return Stretch.by((frame.width, frame.height), across=aspect)


@contextmanager
def _opened(path: Path, inside: BinaryIO | None) -> Iterator[tuple[InputContainer, VideoStream]]:
    options = {"format_whitelist": _IN_DICOM if inside else _IN_FILES}
    with decoding(path):
        try:
            container = av.open(inside or f"file:{path}", "r", options=options)
        except av.error.ArgumentError as error:
            raise InputError(f"{path} is not an MP4, MOV or AVI clip. Convert it.") from error
    with decoding(path), container:
        if not container.streams.video:
            raise InputError(f"{path} holds no video. Remove it.")
        stream = container.streams.video[0]
        if stream.cctx is None:
            raise InputError(f"{path} has a codec that is not read. Export it as H.264.")
        refuse_past_limits(path, stream.cctx.width, stream.cctx.height, stream.frames)
        yield container, stream
