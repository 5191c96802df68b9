"""Decode MP4, MOV and AVI clips, through PyAV."""

from collections.abc import Iterator
from pathlib import Path

import av
from PIL import Image

from wardround.core.errors import InputError
from wardround.imaging.formats.recording import refuse_past_limits

# FFmpeg goes by a file's content, and would follow a disguised playlist to other files or hosts.
_CONTAINERS = {"format_whitelist": "mov,avi"}


def decode_video(path: Path) -> Iterator[Image.Image]:
    """Yield the frames in grey, in display order, and rotated as the file says."""
    damaged = f"{path} is cut short, damaged, or not an MP4, MOV or AVI clip. Export it again."
    try:
        with av.open(f"file:{path}", options=_CONTAINERS) as container:
            if not container.streams.video:
                raise InputError(f"{path} holds no video. Remove it.")
            stream = container.streams.video[0]
            if stream.cctx is None:
                raise InputError(f"{path} has a codec that is not read. Export it as H.264.")
            refuse_past_limits(path, stream.cctx.width, stream.cctx.height, stream.frames)
            last_tick = 0
            for packet in container.demux(stream):
                if packet.is_corrupt:
                    raise InputError(damaged)
                last_tick = packet.dts or last_tick
                for frame in packet.decode():
                    # Converting through RGB expands video's limited range of greys.
                    grey = Image.fromarray(frame.to_ndarray(format="rgb24")).convert("L")
                    yield grey.rotate(frame.rotation, expand=True)
            # An AVI file cut between frames raises no error, so compare with its header's count.
            if container.format.name == "avi" and last_tick + 1 < stream.frames:
                raise InputError(damaged)
    except av.FFmpegError as error:
        raise InputError(damaged) from error
