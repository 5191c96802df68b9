"""The label formats' names, which the command line needs without loading their readers."""

from typing import Literal

BoxFormat = Literal["yolo", "coco", "labelme", "voc", "cvat", "label-studio"]
#: "masks" and "outlines" are both pictures. The second are filled, and the first never are.
LabelFormat = Literal[BoxFormat, "masks", "outlines", "dicom-seg"]
