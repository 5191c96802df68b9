"""Small DICOM files and clips, and the real ultrasound files that come inside pydicom."""

import io
from pathlib import Path

import av
import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from wardround.imaging.frames import open_recording

REAL = Path(pydicom.__file__).parent / "data" / "test_files"


def frames_of(path, *reader_version):
    return np.stack(list(open_recording(path, *reader_version).frames())).astype(int)


def noise(seed, shape=(32, 40)):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def item(**tags):
    made = Dataset()
    made.update(tags)
    return made


def region(left, top, right, bottom, centimetres=(0.02, 0.03), kind=1):
    """`right` and `bottom` are the last pixels, as DICOM has them."""
    return item(
        RegionSpatialFormat=kind,
        RegionDataType=1,
        RegionLocationMinX0=left,
        RegionLocationMinY0=top,
        RegionLocationMaxX1=right,
        RegionLocationMaxY1=bottom,
        PhysicalUnitsXDirection=3,
        PhysicalUnitsYDirection=3,
        PhysicalDeltaX=centimetres[0],
        PhysicalDeltaY=centimetres[1],
    )


def write_dicom(path, pixels, kind="MONOCHROME2", bits=None, syntax=None, **tags):
    """A tag that is None is left out."""
    is_clip = pixels.ndim == (4 if kind.startswith(("RGB", "YBR")) else 3)
    sop_class = uid.UltrasoundMultiFrameImageStorage if is_clip else uid.UltrasoundImageStorage
    image = item(
        SOPClassUID=sop_class,
        StudyInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        Modality="US",
    )
    image.file_meta = FileMetaDataset()
    image.set_pixel_data(pixels, kind, bits or 8 * pixels.itemsize)
    if syntax == uid.JPEGBaseline8Bit:
        image.PixelData = encapsulate([_jpeg(frame) for frame in pixels])
        image.file_meta.TransferSyntaxUID = syntax
        image.PhotometricInterpretation = "YBR_FULL_422"
    elif syntax:
        image.compress(syntax)
    for keyword, value in tags.items():
        if value is None:
            image.pop(keyword, None)
        else:
            setattr(image, keyword, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)
    return path


def _jpeg(rgb):
    content = io.BytesIO()
    Image.fromarray(rgb).save(content, "JPEG", quality=100, subsampling="4:2:2")
    return content.getvalue()


def write_video(path, frames, codec="mpeg4", rotation=0, aspect=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, rate=25)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.cctx.bit_rate = 10**7
        if aspect:
            stream.cctx.sample_aspect_ratio = aspect
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            picture = av.VideoFrame.from_image(Image.fromarray(frame).convert("RGB"))
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path
