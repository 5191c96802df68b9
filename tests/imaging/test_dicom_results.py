import highdicom as hd
import numpy as np
import pydicom
import pytest
from dicom_validator import assert_valid, faults_of
from scan_files import REAL, item, noise, write_dicom

from wardround.imaging.dicom.concepts import anatomy_code
from wardround.imaging.dicom.segmentation import write_segmentation
from wardround.imaging.dicom.structured_report import write_report
from wardround.imaging.dicom.writing import UnfitHeaderError

MODEL = "ab" * 32
CLASSES = ["corpus_callosum", "Läsion\\2"]
CINE, STILL = "examples_ybr_color.dcm", "examples_rgb_color.dcm"
SOURCES = [CINE, STILL, "ExplVR_BigEnd.dcm", "CT_small.dcm", "MR_small.dcm", "SC_rgb_rle.dcm"]
HEAD = {
    "label": "fetal head",
    "frame": 0,
    "score": 0.9,
    "outline": [[1, 2], [9.5, 2], [9.5, 8]],
    "callipers": {"length": [[1, 2], [9.5, 8]]},
    "leaves_frame": False,
    "area_mm2": 25.5,
    "length_mm": 10.4,
    "length_mm_low": 10.0,
    "length_mm_high": 11.0,
    "thickness_mm": 2.0,
    "thickness_start_mm": 1 / 3,
    "thickness_end_mm": None,
    "circumference_mm": 30.0,
    "circumference_mm_low": 0.0,
    "circumference_mm_high": float("inf"),
}


def header_of(name, **tags):
    header = pydicom.dcmread(REAL / name, stop_before_pixels=True)
    for keyword, value in tags.items():
        header.pop(keyword) if value is None else setattr(header, keyword, value)
    return header


def masks_for(header, frames, classes=CLASSES):
    rng, shape = np.random.default_rng(0), (header.Rows, header.Columns)
    return {frame: {name: rng.random(shape) > 0.5 for name in classes} for frame in frames}


def groups_of(path):
    return hd.sr.srread(path).content.get_planar_roi_measurement_groups()


def test_the_validator_finds_a_fault(tmp_path):
    write_report(tmp_path / "sr", header_of(STILL), [], MODEL)
    report = pydicom.dcmread(tmp_path / "sr")
    del report.CompletionFlag
    report.save_as(tmp_path / "sr")
    assert "CompletionFlag" in faults_of(tmp_path / "sr")[0]


@pytest.mark.parametrize("name", SOURCES)
def test_every_kind_of_result_is_valid_for_real_images(tmp_path, name):
    header, common = header_of(name), {"label": CLASSES[1], "frame": 0, "score": 1 / 3}
    reports = {
        "nothing": [],
        "boxes": [common | {"box": [1, 2, 8, 9], "box_width_mm": 1.4, "box_height_mm": 2.1}],
        "answers": [common | {"answer": answer} for answer in ("present", "absent", "unsure")],
        "outlines": [HEAD, HEAD | {"label": "é" * 70, "leaves_frame": True}],
    }
    for kind, results in reports.items():
        write_report(tmp_path / kind, header, results, MODEL)
    write_segmentation(tmp_path / "seg", header, masks_for(header, [0]), CLASSES, MODEL)
    assert_valid(*tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "tags", "placed"),
    [
        (STILL, {}, False),
        (STILL, {"FrameOfReferenceUID": "1.2.3"}, False),
        ("CT_small.dcm", {"NumberOfFrames": 1}, True),
        (STILL, {"SOPClassUID": pydicom.uid.EnhancedMRImageStorage, "NumberOfFrames": 1}, False),
        ("CT_small.dcm", {"FrameOfReferenceUID": None}, False),
        ("MR_small.dcm", {"SliceThickness": ""}, False),
    ],
)
def test_a_stills_masks_are_read_back(tmp_path, name, tags, placed):
    header = header_of(name, **tags)
    masks = masks_for(header, [0])
    write_segmentation(tmp_path / "seg", header, masks, CLASSES, MODEL, unfamiliar=True)
    read = hd.seg.segread(tmp_path / "seg")
    pixels = read.get_pixels_by_source_instance([header.SOPInstanceUID])
    np.testing.assert_array_equal(pixels[0], np.dstack(list(masks[0].values())))
    assert read.SourceImageSequence[0].ReferencedSOPClassUID == header.SOPClassUID
    assert ("FrameOfReferenceUID" in read) == placed
    assert "unlike the training data" in read.SeriesDescription
    kinds = [segment.SegmentedPropertyTypeCodeSequence[0] for segment in read.SegmentSequence]
    assert (kinds[0].CodeValue, kinds[1].CodeMeaning) == ("88442005", "Läsion/2")
    write_report(tmp_path / "sr", header, [HEAD], MODEL)
    assert_valid(tmp_path / "seg", tmp_path / "sr")


@pytest.mark.parametrize("classes", [CLASSES, CLASSES[:1]])
def test_a_cines_masks_keep_their_frames(tmp_path, classes):
    # A frame's bits do not fill whole bytes.
    header = pydicom.dcmread(write_dicom(tmp_path / "cine", noise(0, (9, 5, 7))))
    masks = masks_for(header, [7, 2], classes) | {4: {}}
    write_segmentation(tmp_path / "seg", header, masks, classes, MODEL)
    read = hd.seg.segread(tmp_path / "seg")
    pixels = read.get_pixels_by_source_frame(header.SOPInstanceUID, [3, 5, 8])
    for plane, frame in zip(pixels[::2], (2, 7), strict=True):
        np.testing.assert_array_equal(plane, np.dstack(list(masks[frame].values())))
    assert not pixels[1].any()
    assert read.SegmentsOverlap == ("YES" if len(classes) > 1 else "NO")
    assert_valid(tmp_path / "seg")


def test_no_masks_give_an_empty_segmentation(tmp_path):
    write_segmentation(tmp_path / "seg", header_of(STILL), {}, CLASSES, MODEL)
    assert not pydicom.dcmread(tmp_path / "seg").pixel_array.any()


def test_a_header_without_a_study_is_refused(tmp_path):
    with pytest.raises(UnfitHeaderError, match="no StudyInstanceUID"):
        write_segmentation(tmp_path / "s", header_of(STILL, StudyInstanceUID=None), {}, ["a"], "m")
    assert not list(tmp_path.iterdir())


def test_measurements_have_standard_codes_intervals_and_callipers(tmp_path):
    write_report(tmp_path / "sr", header_of(CINE), [HEAD | {"frame": 4}], MODEL)
    (group,) = groups_of(tmp_path / "sr")
    assert (group.finding_type.value, group.tracking_identifier) == ("69536005", "fetal head")
    assert group.roi.value.tolist() == [*HEAD["outline"], [1, 2]]
    assert group.roi.ContentSequence[0].ReferencedSOPSequence[0].ReferencedFrameNumber == 5
    assert not group.get_qualitative_evaluations()
    sizes = group.get_measurements()[1:]
    assert [(size.name.value, size.value, size.unit.value) for size in sizes] == [
        ("42798000", 25.5, "mm2"),
        ("410668003", 10.4, "mm"),
        ("59089-3", 2.0, "mm"),
        ("59089-3", 1 / 3, "mm"),
        ("11984-2", 30.0, "mm"),
    ]
    assert "first third" in sizes[3].method.meaning
    parts = {part.name.value: part for part in sizes[1][0].ContentSequence}
    assert (parts["371885007"].value, parts["371886008"].value) == (0.4, 0.6)
    assert parts["371885007"].unit.value == "mm"
    (lines,) = hd.sr.srread(tmp_path / "sr").content.get_image_measurement_groups()
    (length,) = lines.get_measurements()
    assert (lines.tracking_uid, length.value) == (group.tracking_uid, 10.4)
    assert length.referenced_coordinates[0].value.tolist() == HEAD["callipers"]["length"]


def test_pixels_are_not_millimetres_and_a_cut_structure_is_marked(tmp_path):
    result = {key.replace("_mm", "_px"): value for key, value in HEAD.items()}
    turn = np.linspace(0, 2 * np.pi, 9000)
    outline = (50 + 40 * np.c_[np.cos(turn), np.sin(turn)]).tolist()
    result |= {"leaves_frame": True, "outline": outline}
    write_report(tmp_path / "sr", header_of(STILL), [result], MODEL)
    (group,) = groups_of(tmp_path / "sr")
    sizes = group.get_measurements()[1:]
    assert [size.unit.meaning for size in sizes] == ["square pixels", *["pixels"] * 4]
    assert sizes[-1].name.meaning == "Circumference"
    assert group.get_qualitative_evaluations()[0].value.meaning == "Anatomy coverage incomplete"
    assert group.tracking_identifier == "fetal head (leaves the frame)"
    assert np.hypot(*(group.roi.value - 50).T) == pytest.approx(40, abs=1e-3)
    assert_valid(tmp_path / "sr")


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("Corpus Callosum", "88442005"),
        ("cavum_septi_pellucidi", "74968005"),
        ("lateral ventricle", "66720007"),
        ("thyroid gland", "69748006"),
        ("ventricle", None),
        ("head of femur 2", None),
        ("頭", None),
    ],
)
def test_only_a_structures_whole_name_gets_its_code(name, code):
    assert getattr(anatomy_code(name), "value", None) == code


@pytest.mark.filterwarnings("ignore:Invalid value for VR CS")
@pytest.mark.parametrize("has_method", [True, False])
def test_a_removed_identity_keeps_its_method(tmp_path, has_method):
    header = header_of(STILL, PatientIdentityRemoved="YES", PatientSex="female")
    if has_method:
        method = item(CodeValue="113100", CodingSchemeDesignator="DCM", CodeMeaning="Basic")
        header.DeidentificationMethodCodeSequence = [method]
    write_report(tmp_path / "sr", header, [], MODEL)
    write_segmentation(tmp_path / "seg", header, {}, CLASSES, MODEL)
    for path in tmp_path.iterdir():
        read = pydicom.dcmread(path)
        assert (read.PatientIdentityRemoved, read.PatientSex) == ("YES", "F")
        assert ("DeidentificationMethodCodeSequence" in read) == has_method
        assert_valid(path)
