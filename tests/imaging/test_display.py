"""Grey values and pixel shapes are a viewer's, and the first reader still gives those of 0.2.0."""

import io
from fractions import Fraction

import av
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from scan_files import frames_of, item, region, write_dicom, write_video

from wardround.imaging.dicom.segmentation import write_segmentation
from wardround.imaging.dicom.structured_report import in_stored_pixels
from wardround.imaging.frames import open_recording

DEEP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
GREY = (DEEP / 4095 * 255).round()
WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}
RAMP = np.arange(4096)


def table(entries, bits, first=0, kind="<u2"):
    made = Dataset()
    made.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    made.add_new("LUTData", "OW", np.asarray(entries, kind).tobytes())
    return [made]


def groups(slope=None, intercept=0, window=None, spacing=None):
    made = Dataset()
    if slope:
        rescale = item(RescaleSlope=slope, RescaleIntercept=intercept)
        made.PixelValueTransformationSequence = [rescale]
    made.FrameVOILUTSequence = [item(**window)] if window else []
    if spacing:
        made.PixelMeasuresSequence = [item(PixelSpacing=spacing)]
    return made


@pytest.mark.parametrize(
    ("stored", "tags"),
    [
        (DEEP, WINDOW | {"VOILUTFunction": ""}),
        (DEEP, WINDOW | {"VOILUTSequence": [Dataset()], "ModalityLUTSequence": [Dataset()]}),
        (DEEP, WINDOW | {"VOILUTSequence": [item(LUTDescriptor=[4096, 0, 12])]}),
        (DEEP, WINDOW | {"RescaleSlope": 0, "RescaleIntercept": ""}),
        (DEEP + 100, WINDOW | {"RescaleSlope": "", "RescaleIntercept": -100}),
        (DEEP, {"WindowCenter": 2048, "WindowWidth": ""}),
        (DEEP, {"WindowCenter": 0, "WindowWidth": 0, "PixelPaddingValue": []}),
        (DEEP, {"VOILUTSequence": table(RAMP, 16)}),
        (DEEP, {"VOILUTSequence": table(RAMP, 8)}),
        (DEEP, {"VOILUTSequence": table(GREY.ravel(), 8, kind="u1")}),
        (DEEP, {"VOILUTSequence": table(RAMP, 12, 2**16 - 1024), "RescaleIntercept": -1024}),
        (4095 - DEEP, WINDOW | {"ModalityLUTSequence": table(RAMP[::-1], 12)}),
        (2 * DEEP + 200, {"SharedFunctionalGroupsSequence": [groups(0.5, -100, WINDOW)]}),
    ],
)
def test_empty_and_inconsistent_display_tags(tmp_path, stored, tags):
    np.testing.assert_array_equal(frames_of(write_dicom(tmp_path / "a", stored, **tags))[0], GREY)


def test_each_frame_of_an_enhanced_image_has_its_own_rescale(tmp_path):
    path = write_dicom(
        tmp_path / "a",
        np.stack([DEEP, 2 * DEEP]),
        SharedFunctionalGroupsSequence=[groups(window=WINDOW, spacing=[0.1, 0.2])],
        PerFrameFunctionalGroupsSequence=[groups(1), groups(0.5)],
    )
    np.testing.assert_array_equal(frames_of(path), [GREY, GREY])
    assert open_recording(path).spacing == (0.2, 0.1)
    assert open_recording(path, 1).spacing is None


@pytest.mark.parametrize("window", [{}, WINDOW])
@pytest.mark.parametrize(("limit", "fills"), [(None, 65535), (60000, [60000, 65000])])
def test_padding_is_black_and_changes_no_other_pixel(tmp_path, window, limit, fills):
    padded = DEEP.copy()
    padded[0, :2] = fills
    tags = {"PixelPaddingValue": 65535, "PixelPaddingRangeLimit": limit}
    path = write_dicom(tmp_path / "a", padded, **tags, **window)
    np.testing.assert_array_equal(frames_of(path)[0], GREY)


def test_padding_of_an_inverted_radiograph_is_black_too(tmp_path):
    stored = np.array([[0, 1, 4095]], np.uint16)
    path = write_dicom(tmp_path / "a", stored, "MONOCHROME1", 12, PixelPaddingValue=0)
    assert frames_of(path).ravel().tolist() == [0, 255, 0]


def test_without_a_window_a_value_has_one_grey_in_all_frames(tmp_path):
    clip = np.stack([DEEP.clip(max=900), DEEP])
    pages = [Image.fromarray(frame) for frame in clip]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    paths = [
        tmp_path / "a.tif",
        write_dicom(tmp_path / "unsigned", clip),
        write_dicom(tmp_path / "signed", clip.astype(np.int16) - 1024),
    ]
    for path in paths:
        np.testing.assert_array_equal(frames_of(path), [GREY.clip(max=56), GREY])
        assert frames_of(path, 1)[0].max() > 200
    alone = write_dicom(tmp_path / "alone", clip[0], bits=12)
    np.testing.assert_array_equal(frames_of(alone)[0], GREY.clip(max=56))


def test_ct_without_a_window_has_a_fixed_range(tmp_path):
    stored = np.array([[-1024, 0, 500]], np.int16)
    path = write_dicom(tmp_path / "a", stored, Modality="CT")
    assert frames_of(path).ravel().tolist() == [0, 64, 95]


@pytest.mark.parametrize(
    ("tags", "as_released"),
    [
        ({"PixelPaddingValue": 60000}, [0, 2, 4, 233]),
        ({"VOILUTSequence": table(RAMP, 16)}, [0, 2, 4, 16]),
        ({"SharedFunctionalGroupsSequence": [groups(window=WINDOW)]}, [0, 2, 4, 233]),
        ({"PixelAspectRatio": [1, 2]}, [0, 2, 4, 233]),
    ],
)
def test_the_first_reader_gives_what_the_release_gave(tmp_path, tags, as_released):
    path = write_dicom(tmp_path / "a", np.array([[0, 500, 1000, 60000]], np.uint16), **tags)
    assert frames_of(path, 1).ravel().tolist() == as_released
    assert frames_of(path).ravel().tolist() != as_released


@pytest.mark.parametrize(
    ("codec", "container", "syntax"),
    [
        ("libx264", "mp4", uid.MPEG4HP41),
        ("libx264", "mpegts", uid.MPEG4HP41),
        ("libx264", "h264", uid.MPEG4HP41F),
        ("libx265", "hevc", uid.HEVCMP51),
        ("mpeg2video", "mpeg2video", uid.MPEG2MPML),
        ("mpeg2video", "mpeg", uid.MPEG2MPML),
    ],
)
def test_video_inside_dicom(tmp_path, codec, container, syntax):
    levels, content = [30, 200, 90, 150], io.BytesIO()
    quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
    with av.open(content, "w", format=container) as file:
        stream = file.add_stream(codec, rate=25, options=quiet)
        stream.cctx.width, stream.cctx.height = 64, 48
        for level in levels:
            file.mux(
                stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 48), (level,) * 3)))
            )
        file.mux(stream.encode())
    path = write_dicom(tmp_path / "a", np.zeros((4, 48, 64, 3), np.uint8), "RGB", PatientID="7")
    image = pydicom.dcmread(path)
    image.PixelData = encapsulate([content.getvalue()], 2 if syntax == uid.MPEG4HP41F else 1)
    image.PhotometricInterpretation = "YBR_PARTIAL_420"
    image.file_meta.TransferSyntaxUID = syntax
    image.save_as(path)
    np.testing.assert_allclose(frames_of(path).mean((1, 2)), levels, atol=3)
    assert open_recording(path).patient == "7"


@pytest.mark.parametrize(("rotation", "shown"), [(0, (32, 80)), (90, (80, 32))])
def test_a_clip_with_wide_pixels_is_stretched(tmp_path, rotation, shown):
    frames = [np.zeros((32, 40), np.uint8)] * 2
    path = write_video(tmp_path / "a.mp4", frames, rotation=rotation, aspect=Fraction(2))
    assert frames_of(path).shape[1:] == shown
    assert sorted(frames_of(path, 1).shape[1:]) == [32, 40]


def test_pixel_aspect_ratio_moves_the_region_and_the_millimetres(tmp_path):
    pixels, tall = np.zeros((32, 40), np.uint8), {"PixelAspectRatio": [3, 2]}
    areas = [region(4, 2, 35, 29, (0.02, 0.03))]
    path = write_dicom(tmp_path / "a", pixels, SequenceOfUltrasoundRegions=areas, **tall)
    opened = open_recording(path)
    assert (next(opened.frames()).size, opened.region) == ((40, 48), (4, 3, 36, 45))
    assert opened.spacing == pytest.approx((0.2, 0.2))
    square = write_dicom(tmp_path / "b", pixels, PixelSpacing=[0.2, 0.2], **tall)
    assert frames_of(square).shape == (1, 32, 40)


def test_dicom_results_refer_to_the_stored_pixels(tmp_path):
    path = write_dicom(tmp_path / "a", np.zeros((8, 10), np.uint8), PixelAspectRatio=[1, 2])
    opened = open_recording(path)
    result = {"box": [4, 2, 12, 6], "callipers": {"length": [[4, 4], [12, 4]]}}
    assert in_stored_pixels(result, opened.stretch) == {
        "box": [2, 2, 6, 6],
        "callipers": {"length": [[2, 4], [6, 4]]},
    }
    mask = np.zeros((8, 20), bool)
    mask[2:6, 4:12] = True
    write_segmentation(tmp_path / "seg", opened.header, {0: {"femur": mask}}, ["femur"], "ab")
    np.testing.assert_array_equal(pydicom.dcmread(tmp_path / "seg").pixel_array, mask[:, ::2])


def test_a_window_without_width_gives_way_to_the_next(tmp_path):
    values = np.arange(64, dtype=np.uint8).reshape(8, 8)
    both = write_dicom(tmp_path / "a", values, WindowCenter=[0, 32], WindowWidth=[0, 64])
    second = write_dicom(tmp_path / "b", values, WindowCenter=32, WindowWidth=64)
    np.testing.assert_array_equal(frames_of(both), frames_of(second))
