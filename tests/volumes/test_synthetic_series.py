import numpy as np
import pydicom
import pytest
from ct_files import image_of, save_series
from dicom_validator import assert_valid
from scan_files import item

from wardround.imaging.volumes.series import read_series
from wardround.imaging.volumes.synthetic_series import source_header, write_series

METHOD = item(CodeValue="113100", CodingSchemeDesignator="DCM", CodeMeaning="Basic Profile")
REMOVED = {"PatientIdentityRemoved": "YES"}


@pytest.mark.parametrize(
    "tags",
    [
        {"BodyPartExamined": "HEAD"},
        {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë"},
        REMOVED,
        REMOVED | {"DeidentificationMethodCodeSequence": [METHOD]},
    ],
)
def test_the_series_is_valid_and_keeps_its_patient(tmp_path, tags):
    save_series(tmp_path / "in", image_of(np.zeros((8, 16, 16))), **tags)
    scan = read_series(tmp_path / "in")
    image, slices = scan.image, scan.headers
    write_series(tmp_path / "out", image, source_header(slices[0]), slices, "A comment", "ab" * 32)
    written = pydicom.dcmread(tmp_path / "out/sct-0002.dcm")
    assert {keyword: written.get(keyword) for keyword in tags} == tags
    assert_valid(tmp_path / "out/sct-0002.dcm")
