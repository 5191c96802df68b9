import pytest
from PIL import Image
from scan_files import noise, write_dicom

from wardround import InputError
from wardround.core.errors import Remarks
from wardround.core.progress import Progress
from wardround.imaging.predicting import PredictionRun
from wardround.imaging.prediction_inputs import find_inputs
from wardround.tasks.measure.data import read_site
from wardround.tasks.measure.options import MeasureOptions, MeasureSite


@pytest.fixture
def site(tmp_path):
    site = tmp_path / "site"
    for folder in ("images", "masks"):
        (site / folder).mkdir(parents=True)
    for seed, name in enumerate("ab"):
        Image.fromarray(noise(seed)).save(site / f"images/{name}.png")
        Image.new("L", (40, 32)).save(site / f"masks/{name}.png")
    (site / "classes.txt").write_text("head")
    return site


def predicted(source, out):
    remarks = Remarks()
    inputs, run = find_inputs(source, remarks), PredictionRun([], out, remarks)
    outcomes = run.outcomes(inputs, lambda frames: [[] for _ in frames], 4, Progress())
    return {o.first.name: o.first.recording.spacing for o in outcomes}, remarks


def read(site):
    return read_site(MeasureOptions(), MeasureSite(data=site), Progress())


@pytest.mark.parametrize(
    ("table", "spacing"),
    [
        ("image,pixel_mm\na.png,0.5\nb,", (0.5, 0.5)),
        ("Image;Pixel size (mm)\nimages/a.png;0,5\nb;NA", (0.5, 0.5)),
        ('image,pixel_mm\na,"0,5 MM"\nb', (0.5, 0.5)),
        ("image,pixel_mm\na,5E-01\nb", (0.5, 0.5)),
        ("image,pixel_mm,pixel_height_mm,pixel_width_mm\na,,0.25,.5\nb", (0.5, 0.25)),
    ],
)
def test_training_and_prediction_read_the_same_size(site, tmp_path, table, spacing):
    before = read(site).fingerprint
    (site / "cases.csv").write_text(table)
    assert [case.scan.shape.spacing for case in read(site).cases] == [spacing, None]
    assert read(site).fingerprint != before
    assert predicted(site, tmp_path / "1")[0] == {"images/a.png": spacing, "images/b.png": None}
    assert predicted(site / "images", tmp_path / "2")[0] == {"a.png": spacing, "b.png": None}
    assert predicted(site / "images/a.png", tmp_path / "3")[0] == {"a.png": spacing}


@pytest.mark.parametrize("cell", ["0", "-0.5", "108025", "0.5 cm", "0.5 x 0.6", "inf", "1.000,5"])
def test_a_size_is_never_guessed(site, cell):
    (site / "cases.csv").write_text(f"image;pixel_mm\na;{cell}\nb;1")
    for attempt in (lambda: read(site), lambda: find_inputs(site, Remarks())):
        with pytest.raises(InputError, match=f"line 2: pixel_mm is '?{cell}"):
            attempt()


def test_a_table_must_agree_with_a_calibration(tmp_path):
    for seed, name in enumerate("ab"):
        write_dicom(tmp_path / f"in/{name}.dcm", noise(seed), PixelSpacing=[0.108, 0.108])
    (tmp_path / "in/cases.csv").write_text("image,pixel_mm\na.dcm,0.11\nb.dcm,0.2")
    spacings, remarks = predicted(tmp_path / "in", tmp_path / "out")
    assert spacings == {"a.dcm": (0.108, 0.108)}
    assert "0.2 x 0.2 mm here, but 0.108 x 0.108 mm in the DICOM" in remarks.problems[0]


def test_a_file_does_not_get_the_row_of_a_namesake(site, tmp_path):
    Image.fromarray(noise(3)).save(site / "a.png")
    (site / "cases.csv").write_text("image,pixel_mm\nimages/a.png,0.5")
    assert predicted(site / "a.png", tmp_path / "out")[0] == {"a.png": None}


def test_results_depend_on_their_own_row_only(site):
    before = find_inputs(site, Remarks()).reads()
    (site / "cases.csv").write_text("image,pixel_mm\na,0.5")
    after = find_inputs(site, Remarks()).reads()
    assert [before[name] == after[name] for name in after] == [False, True]


def test_only_a_table_of_sizes_can_stop_a_prediction(site):
    (site / "cases.csv").write_text("file,remark\na,b")
    assert len(find_inputs(site, Remarks())) == 2
    (site / "cases.csv").write_text("file,pixel_mm\na,0.5")
    with pytest.raises(InputError, match="no header row with a column 'image'"):
        find_inputs(site, Remarks())
