"""The `[measure]` table."""

from typing import Literal

from wardround.core.study import Section, Site
from wardround.imaging.label_names import DistinctNames


class MeasureOptions(Section):
    classes: DistinctNames | None = None


class MeasureSite(Site):
    labels: Literal["masks", "outlines", "yolo", "coco", "labelme", "dicom-seg"] | None = None
