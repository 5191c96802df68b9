"""Masks in the folders that labelling tools export."""

import numpy as np
import pytest
from PIL import Image

from wardround.core.progress import Progress
from wardround.tasks.measure.data import read_site
from wardround.tasks.measure.options import MeasureOptions, MeasureSite

SCAN = np.random.default_rng(0).integers(0, 255, (30, 40), np.uint8)
NUMBERS = np.zeros_like(SCAN)
NUMBERS[5:15, 5:20], NUMBERS[18:25, 22:33] = 1, 2
COLOURS = np.array([[0, 0, 0], [250, 50, 83], [51, 221, 255]], np.uint8)[NUMBERS]
EXPORTS = {
    "CVAT": {
        "JPEGImages/a.jpg": SCAN,
        "SegmentationClass/a.png": COLOURS,
        "SegmentationObject/a.png": NUMBERS * 100,
        "ImageSets/Segmentation/default.txt": "a\n",
        "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\n"
        "liver:250,50,83::\nspleen:51,221,255::\n",
    },
    "labelme": {
        "JPEGImages/a.jpg": SCAN,
        "SegmentationClassPNG/a.png": NUMBERS,
        "SegmentationClassVisualization/a.jpg": COLOURS,
        "SegmentationObjectVisualization/a.jpg": COLOURS,
        "class_names.txt": "_background_\nliver\nspleen",
    },
    "Roboflow": {
        "train/a_jpg.rf.ab12.jpg": SCAN,
        "train/a_jpg.rf.ab12_mask.png": NUMBERS,
        "train/_classes.csv": "Pixel Value, Class\n0, background\n1, liver\n2, spleen",
    },
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_an_export_is_read_as_it_was_downloaded(tool, tmp_path):
    for name, content in EXPORTS[tool].items():
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        else:
            Image.fromarray(content).save(path)
    data = read_site(MeasureOptions(), MeasureSite(data=tmp_path), Progress())
    (case,) = data.cases
    np.testing.assert_equal(case.masks(), {"liver": NUMBERS == 1, "spleen": NUMBERS == 2})
    assert not any("without a mask" in note for note in data.notes)
