"""Numbers and padding, as pictures, volumes and the node all read them."""

import numpy as np
import pytest
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from wardround.imaging.dicom.frame_headers import frame_header
from wardround.imaging.dicom.padding import padding_in
from wardround.imaging.dicom.tag_numbers import integer_in, numbers, vector_in

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value")


def as_written(tag, kind, content):
    element = RawDataElement(Tag(tag), kind, len(content), content, 0, False, True)
    return Dataset({element.tag: element})


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (rb"1\-2.5\3e1", [1, -2.5, 30]),
        (rb"1,5\2\3", [1.5, 2, 3]),
        (rb"1\\3", None),
        (rb"1\two\3", None),
        (rb"1\nan\3", None),
        (rb"1\1e300\3", None),
        (rb"1\2\3\4", None),
        (b"", None),
    ],
)
def test_a_position_is_whole_or_absent(written, expected):
    found = vector_in(as_written("ImagePositionPatient", "DS", written), "ImagePositionPatient", 3)
    assert (None if found is None else found.tolist()) == expected


def test_only_a_count_has_a_limit():
    assert numbers(as_written("WindowWidth", "DS", b"4e9"), "WindowWidth") == [4e9]
    for written, expected in ((b"7", 7), (b"-7", -7), (b"4000000000", None), (b"", None)):
        assert integer_in(as_written("InstanceNumber", "IS", written), "InstanceNumber") == expected


@pytest.mark.parametrize(
    ("kind", "stored", "value", "limit", "expected"),
    [
        (np.int16, [-2000, 0], 2**16 - 2000, None, [True, False]),
        (np.int32, [-2000, 2**16 - 2000], 2**16 - 2000, None, [True, False]),
        (np.uint8, [2000 % 256, 0], 2000, None, [False, False]),
        (np.uint16, [4, 5, 9, 10], 9, 5, [False, True, True, False]),
        (np.uint16, [5], None, 5, None),
    ],
)
def test_a_padding_value_has_16_bits_and_the_pixels_sign(kind, stored, value, limit, expected):
    header = Dataset()
    header.add_new("PixelPaddingValue", "US", value)
    header.add_new("PixelPaddingRangeLimit", "US", limit)
    found = padding_in(np.array(stored, kind), header)
    assert (None if found is None else found.tolist()) == expected


def test_a_malformed_private_element_does_not_hide_a_frames_spacing():
    measures, shared, header = as_written(0x0029_1001, "FD", b"odd"), Dataset(), Dataset()
    measures.PixelSpacing = [0.5, 0.25]
    shared.PixelMeasuresSequence = [measures]
    header.SharedFunctionalGroupsSequence = [shared]
    assert numbers(frame_header(header, 0), "PixelSpacing") == [0.5, 0.25]
