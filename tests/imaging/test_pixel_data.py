"""DICOM files whose header contradicts their pixels give the stored values of a sound twin."""

import io

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from scan_files import REAL, write_dicom

from wardround import InputError
from wardround.imaging.dicom.pixel_data import DicomImage

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")

DEEP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
GREY = np.repeat((DEEP // 16).astype(np.uint8)[..., None], 3, -1)
YBR = np.asarray(Image.fromarray(GREY).convert("YCbCr"))


def stored(path, *version):
    return np.stack(list(DicomImage(path).stored_frames(*version)))[0].astype(int)


def with_frame(path, frame, syntax):
    image = pydicom.dcmread(path)
    image.PixelData = encapsulate([bytes(frame)])
    image["PixelData"].VR = "OB"
    image.file_meta.TransferSyntaxUID = syntax
    image.save_as(path)
    return path


def declaring(path, syntax):
    """Overwrite the transfer syntax alone, as pydicom would refuse to."""
    content, meta = path.read_bytes(), pydicom.dcmread(path).file_meta
    rest = content[144 + meta.FileMetaInformationGroupLength :]
    meta.TransferSyntaxUID = syntax
    start = pydicom.filebase.DicomBytesIO()
    pydicom.filewriter.write_file_meta_info(start, meta)
    path.write_bytes(content[:132] + start.getvalue() + rest)
    return path


def jpeg(rgb, **options):
    content = io.BytesIO()
    Image.fromarray(rgb).save(content, "JPEG", quality=100, **options)
    return content.getvalue()


def test_12_bit_jpeg_agrees_with_another_decoder():
    import SimpleITK as sitk

    path = REAL / "JPGExtended.dcm"
    assert np.abs(stored(path) - sitk.GetArrayFromImage(sitk.ReadImage(path))[0]).max() <= 1


@pytest.mark.parametrize("values", [DEEP, DEEP.astype(np.int16) - 1024])
def test_lossless_jpeg_is_exact_and_is_not_filled_in_when_cut_short(tmp_path, values):
    frame = imagecodecs.jpeg8_encode(values.view(np.uint16), lossless=True, bitspersample=16)
    path = with_frame(write_dicom(tmp_path / "a", values), frame, uid.JPEGLosslessSV1)
    np.testing.assert_array_equal(stored(path), values)
    with pytest.raises(InputError, match="cut short"):
        stored(with_frame(path, frame[: len(frame) // 2], uid.JPEGLosslessSV1))


@pytest.mark.parametrize(
    ("true", "declared"),
    [
        (None, uid.ImplicitVRLittleEndian),
        (None, uid.JPEGLosslessSV1),
        (uid.JPEG2000Lossless, uid.ExplicitVRLittleEndian),
        (uid.JPEG2000Lossless, uid.JPEGBaseline8Bit),
        (uid.JPEGLSLossless, uid.JPEGLossless),
        (uid.RLELossless, uid.JPEG2000),
    ],
)
def test_a_wrong_transfer_syntax(tmp_path, true, declared):
    path = declaring(write_dicom(tmp_path / "a", DEEP, syntax=true), declared)
    np.testing.assert_array_equal(stored(path), DEEP)


@pytest.mark.parametrize("syntax", [None, uid.JPEG2000Lossless, uid.JPEGLSLossless])
def test_an_overlay_above_bits_stored_is_dropped(tmp_path, syntax):
    marked = DEEP.copy()
    marked[20:24] |= 2**15
    path = write_dicom(tmp_path / "a", marked, syntax=syntax, BitsStored=12, HighBit=11)
    np.testing.assert_array_equal(stored(path), DEEP)


def test_a_compressed_picture_deeper_than_bits_stored_is_kept(tmp_path):
    path = write_dicom(tmp_path / "a", 4 * DEEP, syntax=uid.JPEG2000Lossless, BitsStored=12)
    np.testing.assert_array_equal(stored(path), 4 * DEEP)


@pytest.mark.parametrize(
    ("values", "tags"),
    [
        (DEEP << 4, {"BitsStored": 12, "HighBit": 15}),
        (DEEP, {"BitsStored": 12, "HighBit": 15}),
        (DEEP, dict.fromkeys(("BitsStored", "PixelRepresentation", "SamplesPerPixel"))),
        (DEEP, {"PhotometricInterpretation": "YBR_FULL", "NumberOfFrames": ""}),
        (DEEP, {"SamplesPerPixel": 3}),
        (DEEP, {"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB"}),
        (DEEP, {"BitsAllocated": 8}),
    ],
)
def test_wrong_or_missing_descriptions_of_grey_pixels(tmp_path, values, tags):
    np.testing.assert_array_equal(stored(write_dicom(tmp_path / "a", values, **tags)), DEEP)


def test_colour_that_states_one_sample(tmp_path):
    path = write_dicom(tmp_path / "a", GREY, "RGB", SamplesPerPixel=1)
    np.testing.assert_array_equal(stored(path), GREY)


@pytest.mark.parametrize("syntax", [None, uid.RLELossless, uid.JPEGLSLossless])
def test_a_clip_that_has_lost_its_number_of_frames(tmp_path, syntax):
    clip = np.stack([DEEP, DEEP.T, DEEP[::-1]])
    image = pydicom.dcmread(write_dicom(tmp_path / "a", clip, syntax=syntax, FrameTime=40))
    if syntax:
        frames = generate_frames(image.PixelData, number_of_frames=3)
        image.PixelData = encapsulate(list(frames), has_bot=False)
    del image.NumberOfFrames
    image.save_as(tmp_path / "a")
    np.testing.assert_array_equal(list(DicomImage(tmp_path / "a").stored_frames()), clip)


def test_bytes_that_nothing_explains_are_not_read_as_a_picture(tmp_path):
    path = write_dicom(tmp_path / "a", DEEP, BitsAllocated=8, BitsStored=8, HighBit=7)
    with pytest.raises(InputError, match="8,192 bytes of pixels, and its header describes 4,096"):
        stored(path)
    assert stored(path, 1).shape == DEEP.shape


@pytest.mark.parametrize("samples", [GREY, YBR])
@pytest.mark.parametrize("declared", ["RGB", "YBR_FULL", "YBR_FULL_422", "MONOCHROME2"])
def test_a_wrong_colour_space(tmp_path, samples, declared):
    path = write_dicom(tmp_path / "a", samples, "RGB", PhotometricInterpretation=declared)
    np.testing.assert_allclose(stored(path), GREY, atol=1)


@pytest.mark.parametrize("declared", ["RGB", "YBR_FULL_422", "MONOCHROME2"])
@pytest.mark.parametrize("keep_rgb", [False, True])
def test_a_colour_jpeg_is_read_by_its_own_markers(tmp_path, declared, keep_rgb):
    red = np.full((16, 16, 3), (200, 30, 30), np.uint8)
    tags = {"PhotometricInterpretation": declared, "PlanarConfiguration": 1}
    path = write_dicom(tmp_path / "a", red, "RGB", **tags)
    with_frame(path, jpeg(red, keep_rgb=keep_rgb), uid.JPEGBaseline8Bit)
    np.testing.assert_allclose(stored(path), red, atol=2)


def test_coloured_text_on_mid_grey_is_not_taken_for_ybr():
    path = REAL / "GDCMJ2K_TextGBR.dcm"
    np.testing.assert_array_equal(stored(path), pydicom.dcmread(path).pixel_array)


def test_an_unknown_compression_is_named_and_not_called_damage(tmp_path):
    path = with_frame(write_dicom(tmp_path / "a", DEEP), b"\xff\x0a" * 8, uid.JPEG2000)
    # pydicom knows the name of this transfer syntax only once highdicom is imported.
    with pytest.raises(InputError, match=r"not read: its header says (JPEG XL|[\d.]+\.110)"):
        stored(declaring(path, uid.UID("1.2.840.10008.1.2.4.110")))
