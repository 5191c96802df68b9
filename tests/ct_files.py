"""Volumes and DICOM series for tests, written without any of wardround's own writers."""

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, dcmread, uid

from wardround.tasks.synthesize.phantom import SCANNERS, as_cone_beam, draw_ct


def image_of(voxels, spacing=(4, 4, 5), origin=(-120, -130, 40)):
    image = sitk.GetImageFromArray(np.round(voxels).astype(np.int16))
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    return image


def head(seed=0, shape=(32, 64, 64)):
    """A simulated cone-beam CT and its CT."""
    rng = np.random.default_rng(seed)
    ct = draw_ct(rng, shape)
    spacing = np.divide((256, 256, 160), shape[::-1]).tolist()
    return image_of(as_cone_beam(ct, SCANNERS["north"], rng), spacing), image_of(ct, spacing)


def array(image):
    return sitk.GetArrayFromImage(sitk.ReadImage(image) if hasattr(image, "exists") else image)


def save(folder, suffix=".mha", **images):
    folder.mkdir(parents=True, exist_ok=True)
    for name, image in images.items():
        sitk.WriteImage(image, folder / f"{name}{suffix}")
    return folder


def moved(image, angles, shift):
    """The same voxels, placed elsewhere, and the transform that took them there."""
    transform, copy = sitk.Euler3DTransform((0, 0, 0), *angles, shift), sitk.Image(image)
    turn = np.reshape(transform.GetMatrix(), (3, 3))
    copy.SetOrigin(transform.TransformPoint(image.GetOrigin()))
    copy.SetDirection((turn @ np.reshape(image.GetDirection(), (3, 3))).ravel().tolist())
    return copy, transform


def save_series(folder, image, change=None, **tags):
    """Neither file names nor instance numbers follow the slices. `change` may edit each slice."""
    folder.mkdir(parents=True, exist_ok=True)
    axes = np.reshape(image.GetDirection(), (3, 3)).T
    series, paths = uid.generate_uid(), []
    order = np.random.default_rng(0).permutation(image.GetDepth())
    for index, plane in enumerate(array(image)):
        one = Dataset()
        one.file_meta = FileMetaDataset()
        one.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        one.SOPClassUID, one.SOPInstanceUID = uid.CTImageStorage, uid.generate_uid()
        one.Modality, one.ImageType = "CT", ["ORIGINAL", "PRIMARY", "AXIAL"]
        one.PatientID, one.PatientName, one.PatientPosition = "007", "Phantom^Head", "HFS"
        one.StudyInstanceUID, one.FrameOfReferenceUID = "1.2.3", "1.2.3.4"
        one.SeriesInstanceUID, one.InstanceNumber = series, int(order[index])
        position = image.TransformIndexToPhysicalPoint((0, 0, index))
        one.ImagePositionPatient = [f"{value:.5f}" for value in position]
        one.ImageOrientationPatient = [f"{value:.8f}" for value in axes[:2].ravel()]
        one.PixelSpacing = [f"{step:.5f}" for step in image.GetSpacing()[1::-1]]
        one.RescaleSlope, one.RescaleIntercept = 1, -1024
        one.set_pixel_data((plane + 1024).astype(np.int16), "MONOCHROME2", 16)
        one.update(tags)
        if change:
            change(one, index)
        paths.append(folder / f"CT{series[-4:]}.{order[index]}.dcm")
        one.save_as(paths[-1], enforce_file_format=True)
    return paths


def save_enhanced(path, slices, sop_class=uid.EnhancedCTImageStorage):
    """Join the files of a classic series into one enhanced file, in the order given."""
    classic = [dcmread(one) for one in slices]

    def group(one, *keywords):
        return [Dataset({one[keyword].tag: one[keyword] for keyword in keywords})]

    whole, shared = dcmread(slices[0]), Dataset()
    shared.PixelMeasuresSequence = group(whole, "PixelSpacing")
    shared.PlaneOrientationSequence = group(whole, "ImageOrientationPatient")
    whole.SharedFunctionalGroupsSequence = [shared]
    whole.PerFrameFunctionalGroupsSequence = [Dataset() for _ in classic]
    for own, one in zip(whole.PerFrameFunctionalGroupsSequence, classic, strict=True):
        own.PlanePositionSequence = group(one, "ImagePositionPatient")
        own.PixelValueTransformationSequence = group(one, "RescaleSlope", "RescaleIntercept")
    del whole.PixelSpacing, whole.ImageOrientationPatient, whole.ImagePositionPatient
    del whole.RescaleSlope, whole.RescaleIntercept
    whole.SOPClassUID = whole.file_meta.MediaStorageSOPClassUID = sop_class
    whole.set_pixel_data(np.stack([one.pixel_array for one in classic]), "MONOCHROME2", 16)
    path.parent.mkdir(parents=True, exist_ok=True)
    whole.save_as(path)
    return path


def read_series_with_itk(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def assert_same_grid(first, second):
    assert first.GetSize() == second.GetSize()
    for geometry in ("GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(
            getattr(first, geometry)(), getattr(second, geometry)(), atol=1e-3
        )
