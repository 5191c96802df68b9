import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from wardround.core.parts import find_mismatch
from wardround.core.study import Federation
from wardround.federation.aggregation.updates import UpdateFormat
from wardround.federation.aggregation.weighting import part_weights
from wardround.federation.replies import TrainingReport

WEIGHTS = frozenset({"p.weight"})


def averaged(form, start, trained, shares):
    updates = {site: form.pack(start, tensors, {})[0] for site, tensors in trained.items()}
    for update in updates.values():
        assert find_mismatch(update, form.template(start)) is None
    return form.apply(start, updates, {"p": shares})


@pytest.mark.parametrize(("compression", "error"), [("fp32", 1e-6), ("fp16", 1e-3), ("int8", 2e-2)])
@given(seed=st.integers(0, 1000), share=st.floats(0.01, 0.99))
def test_the_new_model_is_the_weighted_mean(compression, error, seed, share):
    start, a, b = np.random.default_rng(seed).uniform(-1, 1, (3, 50)).astype("float32")
    model = averaged(
        UpdateFormat(compression, WEIGHTS),
        {"p.weight": torch.tensor(start)},
        {"a": {"p.weight": torch.tensor(a)}, "b": {"p.weight": torch.tensor(b)}},
        {"a": share, "b": 1 - share},
    )
    np.testing.assert_allclose(model["p.weight"], share * a + (1 - share) * b, atol=error)


@pytest.mark.parametrize("compression", ["fp32", "int8"])
def test_statistics_are_those_of_the_pooled_data_and_counters_stay_whole(compression):
    rng = np.random.default_rng(0)
    samples = {"a": rng.normal(0, 1, (100, 3)), "b": rng.normal(5, 2, (300, 3))}

    def statistics(values, batches):
        return {
            "p.running_mean": torch.tensor(values.mean(0), dtype=torch.float32),
            "p.running_var": torch.tensor(values.var(0), dtype=torch.float32),
            "p.num_batches_tracked": torch.tensor(2**40 + batches),
        }

    trained = {"a": statistics(samples["a"], 2), "b": statistics(samples["b"], 7)}
    start = statistics(rng.normal(size=(9, 3)), 0)
    model = averaged(UpdateFormat(compression, WEIGHTS), start, trained, {"a": 0.25, "b": 0.75})
    torch.testing.assert_close(model, statistics(np.vstack(list(samples.values())), 6))


def test_error_feedback_delivers_what_eight_bits_would_lose():
    form, start = UpdateFormat("int8", WEIGHTS), {"p.weight": torch.zeros(2)}
    step, total, residual = torch.tensor([1.0, 0.001]), start, {}
    for _ in range(100):
        update, residual = form.pack(start, {"p.weight": step}, residual)
        total = form.apply(total, {"a": update}, {"p": {"a": 1.0}})
    torch.testing.assert_close(total["p.weight"], 100 * step, atol=0.005, rtol=0)


def test_a_part_is_averaged_over_the_sites_that_trained_it():
    def report(cases, text):
        by_part = {"image": 5, "text": text}
        return TrainingReport(round=1, cases=cases, examples=5, examples_by_part=by_part, loss=None)

    weights = part_weights(
        {"a": report(10, 5), "b": report(30, 0)}, ["image", "text"], Federation()
    )
    sparse = part_weights({"a": report(10, 5), "b": report(50, 1)}, ["text"], Federation())
    assert sparse == {"text": {"a": 0.5, "b": 0.5}}
    assert weights == {"image": {"a": 0.25, "b": 0.75}, "text": {"a": 1.0}}
