import pytest

from wardround import InputError
from wardround.core.study.reading import read_study

MINIMAL = 'task = "detect"\n[sites.a]\ndata = "scans/a"\n'


@pytest.fixture
def study(tmp_path):
    def read(text=MINIMAL, overrides=(), encoding="utf-8"):
        (tmp_path / "study.toml").write_bytes(text.encode(encoding))
        return read_study(tmp_path / "study.toml", overrides)

    return read


def test_paths_are_relative_to_the_file(study, tmp_path):
    (tmp_path / "weights").mkdir()
    read = study(overrides=["detect.encoder=weights"])
    assert read.sites["a"].data == tmp_path / "scans" / "a"
    assert read.options.encoder == str(tmp_path / "weights")


def test_a_file_from_windows_reads_the_same(study):
    typed = MINIMAL.replace('"scans/a"', r"'scans\a'").replace("\n", "\r\n")
    assert study(typed, encoding="utf-8-sig") == study()


def test_set_beats_the_file_which_beats_the_recipe(study):
    text = 'recipe = "paper"\n' + MINIMAL + "[detect]\nimage_size = 280\nlora_rank = 4\n"
    options = study(text, ["detect.lora_rank=8", 'detect.classes=["thalami"]']).options
    assert (options.head, options.image_size, options.lora_rank) == ("yolo", 280, 8)
    assert options.classes == ["thalami"]


@pytest.mark.parametrize("given", [["recipe=paper"], ['recipe="paper"'], {"recipe": "paper"}])
def test_overrides_in_each_spelling(study, given):
    assert study(overrides=given).recipe == "paper"


def test_epochs_replace_steps_from_below(study):
    text = MINIMAL + "[federation]\nlocal_steps = 7\n"
    federation = study(text, ["federation.local_epochs=2"]).federation
    assert (federation.local_steps, federation.local_epochs) == (None, 2)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("federation.round=3", "Did you mean 'rounds'"),
        ("detct.image_size=3", "Did you mean 'detect'"),
        ("detect.imagesize=224", "Did you mean 'image_size'"),
        ("sites.a.rol=external", "Did you mean 'role'"),
        ("task=detct", "Did you mean 'detect'"),
        ("recipe=papr", "Did you mean 'paper'"),
        ("federation.rounds=0", "federation.rounds"),
        ("federation.rounds=true", "federation.rounds"),
        ("federation.mu=1.0", "only with algorithm"),
        ("federation={local_steps=1, local_epochs=1}", "not both"),
        ("federation.quorum=2", "more than the 1 sites"),
        ("detect=3", "should be a table"),
        ("detect.learning_rate=nan", "learning_rate"),
        ("privacy.clip_norm=2", "only with epsilon"),
        ("privacy.secure_aggregation=true", "needs 3 sites that train"),
        ("sites.a.role=external", "no site trains"),
        ("sites.a.patient_pattern='('", "not a regular expression"),
        ('sites."../b".data=b', "site name"),
        ("sites.A.data=b", "letter case"),
        ('sites.b={data="scans/a", role="external"}', "same data folder"),
        ("sites.b.role=train", "'sites.b.data' is missing"),
        ("rounds", "KEY=VALUE"),
    ],
)
def test_a_wrong_key_is_named(study, override, message):
    with pytest.raises(InputError, match=message):
        study(overrides=[override])


def test_broken_toml_names_its_line(study):
    with pytest.raises(InputError, match="line 2"):
        study('task = "detect"\nseed = \n')


def test_an_external_part_may_share_the_folder_of_other_parts(study):
    text = """
        task = "classify"
        sites.a = { data = "all", part = { number = 1, of = 2 } }
        sites.b = { data = "all", part = { number = 2, of = 2 }, role = "external" }
    """
    assert study(text).training_sites == ["a"]
    for overlapping in ("sites.b.part.number=1", "sites.b.part.of=3", "sites.b.part.dirichlet=1"):
        with pytest.raises(InputError, match="same data folder"):
            study(text, [overlapping])
