"""Read masks that are saved as pictures."""

from collections.abc import Mapping, Sequence

import numpy as np

from wardround.core.errors import InputError, Remarks, some_of
from wardround.imaging.formats.bitmaps import decode_picture
from wardround.imaging.images import Files
from wardround.imaging.labels.mask_files import MaskFile
from wardround.imaging.labels.outlines import Outlines
from wardround.imaging.labels.yolo_settings import class_names, read_settings
from wardround.imaging.scans import Scan


def read_masks(
    files: Files, masks: Sequence[MaskFile], scans: Mapping[str, Scan], remarks: Remarks
) -> Outlines:
    if not masks:
        raise InputError(
            f"{files.folder} has no masks. Expected masks/NAME.png for each images/NAME.png."
        )
    source, settings = read_settings(files.folder, files)
    found = Outlines(list(class_names(source, settings.get("names")).values()))
    if len(found.classes) > 1:
        raise InputError(f"{source} names several classes, where masks can have one.")
    for mask in masks:
        if len(mask.scans) == 1 and (scan := scans.get(mask.scans[0])):
            with remarks.problems.gathered():
                picture = next(decode_picture(files[mask.name]))
                values = np.asarray(picture)
                if picture.size != (scan.shape.width, scan.shape.height) or scan.is_clip:
                    raise InputError(f"{files[mask.name]} has another size than {scan.name}.")
                if not np.isin(values, (0, 255)).all():
                    raise InputError(f"{files[mask.name]} is not white on black.")
                found.add_mask(scan.name, 0, scan.shape, found.classes[0], values > 0)
    if missing := found.missing(scans.values()):
        remarks.problems.append(f"{files.folder} has no mask for {some_of(missing)}.")
    return found
