import pytest

from wardround.core.study.size import StudySize
from wardround.tasks.classify.options import PRIVATE_DEFAULTS, ClassifyOptions
from wardround.tasks.classify.sizing import sized_for


@pytest.mark.parametrize(("cases", "epochs"), [(900, 2), (200_000, 1)])
def test_a_small_study_gets_more_epochs(cases, epochs):
    planned = sized_for(ClassifyOptions(), StudySize({"a": cases}))
    assert planned["federation"] == {"local_epochs": epochs}


@pytest.mark.parametrize(("labels", "shared"), [(None, True), (["a"], False), (["a", "b"], True)])
def test_a_single_label_shares_no_evidence(labels, shared):
    planned = sized_for(ClassifyOptions(labels=labels), StudySize({"a": 900}))
    assert planned["classify"]["shared_evidence"] is shared


def test_a_private_study_keeps_its_few_features_and_its_schedule():
    options = ClassifyOptions(labels=["a"], **PRIVATE_DEFAULTS["classify"])
    planned = sized_for(options, StudySize({"a": 900}, on_gpu=True, epsilon=8))
    assert options.model_copy(update=planned["classify"]).model_dump(
        exclude={"standardised_attention"}
    ) == options.model_dump(exclude={"standardised_attention"})
    assert "federation" not in planned
