import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import uid
from scan_files import REAL, frames_of, item, noise, region, write_dicom

from wardround import InputError
from wardround.core.errors import Remarks
from wardround.imaging.frames import open_recording
from wardround.imaging.images import find_scans, list_files

DEEP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
GREY = (DEEP / 4095 * 255).round()
WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}


def table(entries, bits):
    data = np.asarray(entries, "<u2").tobytes()
    made = item(LUTDescriptor=[len(entries), 0, bits])
    made.add_new("LUTData", "OW", data)
    return [made]


@pytest.mark.parametrize(
    ("stored", "keys"),
    [
        (DEEP, {"bits": 12}),
        (DEEP, {"bits": 16}),
        (DEEP, WINDOW),
        (DEEP, {"WindowCenter": "", "WindowWidth": "", "RescaleSlope": "", "RescaleIntercept": ""}),
        (4095 - DEEP, {"kind": "MONOCHROME1", "bits": 12}),
        (65535 - DEEP, {"kind": "MONOCHROME1"}),
        (4095 - DEEP, {"kind": "MONOCHROME1", "PresentationLUTShape": "INVERSE"} | WINDOW),
        (2 * DEEP + 200, {"RescaleSlope": 0.5, "RescaleIntercept": -100} | WINDOW),
        (DEEP.astype(np.int16) - 1024, {}),
        (4095 - DEEP, {"ModalityLUTSequence": table(range(4095, -1, -1), 16)} | WINDOW),
        (4095 - DEEP, {"VOILUTSequence": table(range(4095, -1, -1), 12)} | WINDOW),
        (
            DEEP,
            {"VOILUTSequence": table(GREY.ravel(), 8), "RescaleSlope": 1, "RescaleIntercept": 0},
        ),
        (DEEP, {"bits": 12, "syntax": uid.JPEGLSLossless}),
        (DEEP, {"bits": 12, "syntax": uid.JPEG2000Lossless}),
        (DEEP, {"bits": 12, "syntax": uid.RLELossless}),
    ],
)
def test_a_radiograph_is_its_plain_twin(tmp_path, stored, keys):
    np.testing.assert_array_equal(frames_of(write_dicom(tmp_path / "a", stored, **keys))[0], GREY)


def test_a_window_by_hand(tmp_path):
    stored = np.array([[0, 900, 950, 1000, 1100, 4000]], np.uint16)
    keys = {"WindowCenter": [1000.5, 5], "WindowWidth": [201, 5]}
    assert frames_of(write_dicom(tmp_path / "a.dcm", stored, **keys)).ravel().tolist() == [
        *(0, 0, 64, 128, 255, 255)
    ]


@pytest.mark.parametrize(
    "form", ["YBR_FULL", uid.JPEGBaseline8Bit, uid.JPEGLSLossless, uid.JPEG2000Lossless]
)
def test_a_cines_colour_is_converted_once_and_its_frames_keep_their_order(tmp_path, form):
    colours = np.array([[200, 30, 30], [30, 200, 30], [30, 30, 200]], np.uint8)
    rgb = np.broadcast_to(colours[:, None, None], (3, 32, 32, 3)).copy()
    if form == "YBR_FULL":
        ybr = np.stack([Image.fromarray(frame).convert("YCbCr") for frame in rgb])
        path = write_dicom(tmp_path / "a.dcm", ybr, form)
    else:
        path = write_dicom(tmp_path / "a.dcm", rgb, "RGB", syntax=form)
    np.testing.assert_allclose(frames_of(path)[:, 9, 9], colours @ [0.299, 0.587, 0.114], atol=1.5)


@pytest.mark.parametrize("white", [255, 65535])
def test_a_palette_cine_is_its_grey_twin(tmp_path, white):
    clip, palette = noise(0, (3, 8, 8)), {}
    for colour in ("Red", "Green", "Blue"):
        entries = np.linspace(white, 0, 256).round().astype("<u2")
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        palette[f"{colour}PaletteColorLookupTableData"] = entries.tobytes()
    path = write_dicom(tmp_path / "a.dcm", 255 - clip, "PALETTE COLOR", **palette)
    np.testing.assert_array_equal(frames_of(path), clip)


@pytest.mark.parametrize(
    "name",
    [
        "examples_ybr_color",
        "examples_palette",
        "examples_jpeg2k",
        "examples_rgb_color",
        "ExplVR_BigEnd",
        "SC_rgb_jpeg_gdcm",  # lossless JPEG
    ],
)
def test_real_files_agree_with_simpleitk(name):
    rgb = sitk.GetArrayFromImage(sitk.ReadImage(REAL / f"{name}.dcm"))
    grey = rgb / (256 if rgb.max() > 255 else 1) @ [0.299, 0.587, 0.114]
    found = frames_of(REAL / f"{name}.dcm")
    assert found.shape == grey.shape
    assert np.abs(found - grey).mean() < 0.6


def test_old_and_deflated_files(tmp_path):
    image = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", DEEP))
    image.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    image.save_as(tmp_path / "deflated")
    del image.file_meta
    image.preamble = None
    image.save_as(tmp_path / "bare", implicit_vr=True, little_endian=True)
    for name in ("deflated", "bare"):
        np.testing.assert_array_equal(frames_of(tmp_path / name)[0], GREY)


def test_images_are_found_among_what_lies_beside_them(tmp_path):
    for name in ("IM0001", "1.2.840.77", "x.DCM"):
        write_dicom(tmp_path / name, DEEP)
    for name in (".DS_Store", "._x.png", "Thumbs.db", "README"):
        (tmp_path / name).write_bytes(b"litter")
    shutil.copy(REAL / "dicomdirtests/DICOMDIR", tmp_path)
    shutil.copy(REAL / "test-SR.dcm", tmp_path)
    shutil.copy(REAL / "rtstruct.dcm", tmp_path)  # has no preamble
    remarks = Remarks()
    assert list(find_scans(list_files(tmp_path), remarks)) == ["1.2.840.77", "IM0001", "x.DCM"]
    assert remarks.notes == [
        "DICOM files that are not images, and are passed over (2): rtstruct.dcm, test-SR.dcm."
    ]


@pytest.mark.parametrize(
    ("areas", "bounds", "spacing"),
    [
        ([region(4, 2, 35, 29)], (4, 2, 36, 30), (0.2, 0.3)),
        ([region(4, 2, 35, 19), region(0, 20, 39, 31, (1, 1), kind=3)], (4, 2, 36, 20), (0.2, 0.3)),
        ([region(2, 2, 19, 29), region(20, 2, 37, 29, (0.01, 0.01))], (2, 2, 38, 30), None),
        ([region(8, 4, 70, 58)], None, None),
    ],
)
def test_the_ultrasound_region_and_its_calibration(tmp_path, areas, bounds, spacing):
    opened = open_recording(
        write_dicom(tmp_path / "a", noise(0), SequenceOfUltrasoundRegions=areas)
    )
    assert (opened.region, opened.region_is_stale) == (bounds, bounds is None)
    assert opened.spacing == (spacing and pytest.approx(spacing))


def test_pixel_spacing_gives_rows_first(tmp_path):
    path = write_dicom(tmp_path / "a", noise(0), PixelSpacing=[0.1, 0.2])
    assert open_recording(path).spacing == (0.2, 0.1)


def test_a_real_calibration_agrees_with_the_scanners_own_callipers():
    """The screen says 1.06 cm between crosses at these pixels. The cine was halved afterwards."""
    across, down = open_recording(REAL / "examples_palette.dcm").spacing
    assert np.hypot((499 - 460) * across, (302 - 291) * down) == pytest.approx(10.6, abs=0.1)
    assert open_recording(REAL / "examples_ybr_color.dcm").spacing is None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("share", [0.02, 0.5, 0.97])
@pytest.mark.parametrize(
    "syntax", [None, uid.JPEGBaseline8Bit, uid.JPEGLSLossless, uid.JPEG2000Lossless]
)
def test_a_cine_that_is_cut_short_is_named(tmp_path, syntax, share):
    path = write_dicom(tmp_path / "a.dcm", noise(0, (3, 32, 32, 3)), "RGB", syntax=syntax)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=r"a\.dcm (is cut short|cannot be decoded)"):
        frames_of(path)


@pytest.mark.parametrize(
    ("tags", "message"),
    [({"Rows": 9000, "Columns": 9000}, "pixels"), ({"NumberOfFrames": 10**6}, "frames")],
)
def test_a_file_past_a_limit_is_refused_by_its_header(tmp_path, tags, message):
    with pytest.raises(InputError, match=f"limit of .* {message}"):
        open_recording(write_dicom(tmp_path / "a.dcm", noise(0), **tags))
