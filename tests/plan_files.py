"""RT Plans for tests."""

from pydicom import FileMetaDataset, uid
from scan_files import item


def devices(**positions):
    return [item(RTBeamLimitingDeviceType=k, LeafJawPositions=v) for k, v in positions.items()]


def photon_beam(isocentre, *points, **tags):
    """The points are evenly spaced in monitor units. The leaves' edges are -20, 0 and 20."""
    first = {
        "IsocenterPosition": [round(float(value), 2) for value in isocentre],
        "GantryAngle": 0,
        "BeamLimitingDeviceAngle": 0,
        "PatientSupportAngle": 0,
        "BeamLimitingDevicePositionSequence": devices(ASYMX=[-20, 20], ASYMY=[-20, 20]),
    }
    points = [first | points[0], *points[1:]] if points else [first, {}]
    leaves = item(RTBeamLimitingDeviceType="MLCX", LeafPositionBoundaries=[-20, 0, 20])
    return item(
        **{"RadiationType": "PHOTON", "NumberOfControlPoints": len(points)} | tags,
        BeamLimitingDeviceSequence=[leaves],
        FinalCumulativeMetersetWeight=len(points) - 1,
        ControlPointSequence=[item(CumulativeMetersetWeight=n, **p) for n, p in enumerate(points)],
    )


def proton_beam(isocentre, energy, spots=(0.0, 0.0), gantry=0):
    count = len(spots) // 2
    layer = {"NominalBeamEnergy": energy, "ScanSpotPositionMap": list(spots)}
    aim = {"GantryAngle": gantry, "IsocenterPosition": [round(float(v), 2) for v in isocentre]}
    return item(
        RadiationType="PROTON",
        PrimaryDosimeterUnit="MU",
        NumberOfControlPoints=2,
        FinalCumulativeMetersetWeight=count,
        IonControlPointSequence=[
            item(CumulativeMetersetWeight=0, ScanSpotMetersetWeights=[1.0] * count, **layer, **aim),
            item(CumulativeMetersetWeight=count, ScanSpotMetersetWeights=[0.0] * count, **layer),
        ],
    )


def save_plan(path, *beams, units=(100, 100, 100), position="HFS", frame="1.2.3.4"):
    is_ion = "IonControlPointSequence" in beams[0]
    for number, beam in enumerate(beams, 1):
        beam.BeamNumber = number
    given = [item(ReferencedBeamNumber=n + 1, BeamMeterset=units[n]) for n in range(len(beams))]
    plan = item(
        SOPClassUID=uid.RTIonPlanStorage if is_ion else uid.RTPlanStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="RTPLAN",
        FrameOfReferenceUID=frame,
        FractionGroupSequence=[item(NumberOfFractionsPlanned=1, ReferencedBeamSequence=given)],
        PatientSetupSequence=[item(PatientSetupNumber=1, PatientPosition=position)],
        **{"IonBeamSequence" if is_ion else "BeamSequence": list(beams)},
    )
    plan.file_meta = FileMetaDataset()
    plan.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    plan.save_as(path, enforce_file_format=True)
    return path
