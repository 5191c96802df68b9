import math

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import nn

from wardround.core.study import Federation
from wardround.encoders.pretrained import find_pretrained
from wardround.federation.aggregation.weighting import part_weights, site_weights
from wardround.federation.replies import TrainingReport
from wardround.tasks.classify.features import Features
from wardround.tasks.classify.image_encoder import ImageEncoder
from wardround.tasks.classify.labels.columns import UNKNOWN
from wardround.tasks.classify.metrics import (
    Scorer,
    average_precision,
    coverage_ece,
    probability_ece,
    roc_auc,
    uncertainty_of,
)
from wardround.tasks.classify.networks.additive import AdditiveNetwork
from wardround.tasks.classify.networks.attention import (
    AttentionNetwork,
    EncoderLayer,
    SingleTokenAttention,
)
from wardround.tasks.classify.networks.common import Output, beta_nll, masked_bce
from wardround.tasks.classify.networks.scaling import Scaling, moment_sums
from wardround.tasks.classify.options import ClassifyOptions
from wardround.tasks.classify.reports.text_encoder import TextEncoder, sentences_of


def report(cases, uncertainty, text=1):
    return TrainingReport(
        round=1,
        cases=cases,
        examples=1,
        examples_by_part={"text": text},
        loss=None,
        uncertainty=uncertainty,
    )


def test_fed_uq_avg_is_the_papers_formula():
    cases, variance = np.array([10, 30, 60]), np.array([0.1, 0.5, 0.2])
    reports = {
        str(n): report(int(c), float(v))
        for n, (c, v) in enumerate(zip(cases, variance, strict=True))
    }
    expected = 0.4 * cases / 100 + 0.6 * torch.tensor(-variance / 0.2).softmax(0).numpy()
    assert list(
        site_weights(reports, Federation(weighting="uncertainty")).values()
    ) == pytest.approx(expected)
    equal = site_weights(reports, Federation(weighting="equal-confidence"))
    assert list(equal.values()) == pytest.approx(0.4 * cases / 100 + 0.2)


def test_an_unmeasured_uncertainty_is_not_zero_and_a_huge_one_is_no_overflow():
    reports = {"a": report(10, 900.0), "b": report(10, 2000.0), "c": report(10, None)}
    weights = site_weights(reports, Federation(weighting="uncertainty", alpha=1))
    assert weights == pytest.approx({"a": 2 / 3, "b": 0, "c": 1 / 3})


def test_the_paper_averages_untrained_copies_in():
    reports = {"a": report(10, None), "b": report(30, None, text=0)}
    assert part_weights(reports, ["text"], Federation(average_over="all-sites")) == {
        "text": {"a": 0.25, "b": 0.75}
    }


def test_beta_nll_has_the_gaussians_gradient_scaled_by_the_deviation():
    torch.manual_seed(0)
    mean, variance, true = (
        torch.randn(6, requires_grad=True),
        (torch.rand(6) + 0.1).requires_grad_(),
        torch.randn(6),
    )
    found = torch.autograd.grad(beta_nll(mean, variance, true), [mean, variance])
    plain = -torch.distributions.Normal(mean, variance.sqrt()).log_prob(true).mean()
    for ours, theirs in zip(found, torch.autograd.grad(plain, [mean, variance]), strict=True):
        torch.testing.assert_close(ours, theirs * variance.sqrt())


def test_single_token_attention_is_full_attention():
    ours, full = SingleTokenAttention(), nn.MultiheadAttention(256, 1, batch_first=True)
    full.in_proj_weight.data[512:], full.in_proj_bias.data[512:] = (
        ours.value.weight.data,
        ours.value.bias.data,
    )
    full.out_proj.load_state_dict(ours.out.state_dict())
    own, other = torch.randn(2, 3, 1, 256)
    expected = ours.norm(own + full(own, other, other)[0])
    torch.testing.assert_close(ours(own, other), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("outputs", [1, 2])
def test_the_imputers_layer_is_torchs(outputs):
    ours, theirs = (
        EncoderLayer(outputs),
        nn.TransformerEncoderLayer(256, 4, 512, 0, batch_first=True),
    )
    for kind in ("weight", "bias"):
        joined = torch.cat([getattr(ours.query, kind), getattr(ours.key_value, kind)])
        getattr(theirs.self_attn, f"in_proj_{kind}").data = joined.data
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = ours.out, ours.mlp_in, ours.mlp_out
    tokens = torch.randn(3, 2, 256) * 3
    torch.testing.assert_close(ours(tokens), theirs(tokens)[:, :outputs], atol=1e-4, rtol=1e-4)


def batch(*has_report):
    present = torch.tensor(has_report)
    return Features(
        torch.randn(len(present), 12), torch.randn(len(present), 8) * present[:, None], present
    )


def test_the_papers_forward_pass():
    network, features = AttentionNetwork(ClassifyOptions(), 12, 8, 3).eval(), batch(True, False)
    image = nn.functional.normalize(network.image(features.image))
    mean, variance = network.imputer(image)
    text = torch.stack(
        [nn.functional.normalize(network.text(features.text))[0], (mean / (1 + variance))[1]]
    )
    torch.testing.assert_close(network(features).logits, network.fusion(image, text, real=True))


def test_the_standardised_imputer_is_calibrated_and_its_gate_follows_the_noise():
    """The first text feature copies the image's, and the others are noise."""
    torch.manual_seed(0)
    network = AttentionNetwork(ClassifyOptions(standardised_attention=True), 1, 8, 1)
    with torch.no_grad():
        network.text.weight[:64, 1:] = network.text.weight[64:, 0] = 0
    optimiser = torch.optim.Adam(network.imputer.parameters(), 3e-4)

    def run(count):
        text = torch.randn(count, 8).index_copy(1, torch.tensor([0]), torch.randn(count, 1).sign())
        return network(Features(text[:, :1], text, torch.ones(count, dtype=torch.bool)))

    for _ in range(100):
        optimiser.zero_grad()
        network.loss(run(32), torch.ones(32) > 0, torch.full((32, 1), UNKNOWN)).backward()
        optimiser.step()
    assert not network.image.weight.grad.any()
    network.eval()
    with torch.no_grad():
        output = run(200)
    gate, error = network.gate(output.variance), output.text - output.imputed
    assert coverage_ece(error[:, 64:].numpy(), output.variance[:, 64:].numpy()) < 0.06
    assert gate[:, :64].mean() > 0.8 > 0.6 > gate[:, 64:].mean()


@pytest.mark.parametrize("kind", [AttentionNetwork, AdditiveNetwork])
@pytest.mark.parametrize("method", ["probabilistic", "deterministic", "mean", "zeros"])
@pytest.mark.parametrize("any_report", [True, False])
def test_text_parts_learn_only_from_reports(kind, method, any_report):
    network, features = (
        kind(ClassifyOptions(missing_text=method), 12, 8, 3),
        batch(any_report, False),
    )
    network.loss(network(features), features.has_report, torch.ones(2, 3)).backward()
    learning = {
        name.partition(".")[0] for name, p in network.named_parameters() if p.grad is not None
    }
    text_parts = set(network.text_parts) & dict(network.named_children()).keys()
    assert "image" in learning
    assert learning & text_parts == (text_parts if any_report else set())


def test_the_imputers_target_is_out_of_its_gradient():
    network, features = AttentionNetwork(ClassifyOptions(), 12, 8, 3), batch(True, True)
    network.loss(network(features), features.has_report, torch.full((2, 3), UNKNOWN)).backward()
    assert not network.text.weight.grad.any()
    assert network.imputer.query.grad.any()


def test_unknown_labels_are_masked():
    loss = masked_bce(torch.tensor([[0.0, 9.0]]), torch.tensor([[1, UNKNOWN]]))
    assert float(loss) == pytest.approx(math.log(2))


def test_scaling_from_the_sites_sums_is_that_of_the_pooled_data():
    sites, scaling = [torch.randn(30, 50) + 3, torch.randn(70, 50) * 2], Scaling(50)
    scaling.fit(sum(moment_sums(site.split(8), 50) for site in sites))
    pooled = torch.cat(sites)
    expected = (pooled - pooled.mean(0)) / pooled.std(0, correction=0)
    torch.testing.assert_close(scaling(pooled), expected, atol=0, rtol=2e-3)
    assert scaling.strangeness(pooled).median() == 1
    assert scaling.strangeness(pooled + 20).min() > 10


def test_coverage_ece_against_the_error_function():
    error = np.random.default_rng(0).normal(size=200_000)
    assert coverage_ece(error, np.ones(1)) < 0.003
    levels = torch.arange(1, 20) / 20
    expected = float((torch.erf(2 * torch.erfinv(levels)) - levels).mean())
    assert coverage_ece(error, np.full(1, 4.0)) == pytest.approx(expected, abs=0.003)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 5)), max_size=30))
def test_auc_and_average_precision_equal_scikit_learns_with_ties(cases):
    true, score = np.array([(0, 2), (1, 3), *cases]).T
    assert roc_auc(true, score / 5) == pytest.approx(roc_auc_score(true, score))
    assert average_precision(true, score / 5) == pytest.approx(average_precision_score(true, score))


def test_probability_ece_by_hand():
    assert probability_ece(
        np.array([1, 0, 1, 1]), np.array([0.22, 0.28, 0.9, 1.0])
    ) == pytest.approx(0.15)


def test_uncertainty_is_entropy_and_rises_with_strangeness():
    logits = torch.tensor([[0.0, 99.0], [99.0, -99.0], [99.0, -99.0]])
    assert uncertainty_of(logits, torch.tensor([1, 1, 4])).tolist() == pytest.approx([0.5, 0, 0.75])


def test_auc_skips_unknown_cells_and_undefined_labels_and_hides_rare_ones():
    torch.manual_seed(0)
    logits, values = torch.randn(40, 4), (torch.rand(40, 4) < 0.5).to(torch.int8)
    values[:8, 0], values[:, 2], values[:, 3], values[0, 3] = UNKNOWN, 0, 0, 1
    scorer = Scorer("abcd", [str(n) for n in range(40)], values)
    scorer.add(
        Output(logits, -logits, torch.ones(40), logits, None, None),
        torch.ones(40, dtype=torch.bool),
    )

    def pairs_in_order(label):
        positive, negative = (logits[values[:, label] == answer, label] for answer in (1, 0))
        return float((positive[:, None] > negative).float().mean())

    metrics = scorer.scores(5).metrics
    assert metrics["auc"] == pytest.approx(np.mean([pairs_in_order(n) for n in (0, 1, 3)]))
    assert metrics["auc_image_only"] == pytest.approx(1 - metrics["auc"])
    assert [metrics[f"auc/{name}"] is None for name in "abcd"].count(True) == 3
    assert scorer.scores(1).metrics["auc/a"] == pytest.approx(pairs_in_order(0))


def test_a_mean_that_is_one_patients_rank_is_withheld():
    logits, values = torch.randn(20, 1), torch.eye(20, 1, dtype=torch.int8)
    scorer = Scorer("a", [str(n) for n in range(20)], values)
    scorer.add(Output(logits, logits, torch.ones(20), logits, None, None), torch.zeros(20) > 0)
    assert scorer.scores(5).metrics["auc"] is None


def test_sentences():
    assert sentences_of("No effusion\nCardiomegaly") == ["No effusion", "Cardiomegaly"]
    assert sentences_of("1. A 3.5 cm mass.No\neffusion; stable") == [
        "A 3.5 cm mass",
        "No effusion",
        "stable",
    ]


@torch.no_grad()
def test_text_features_equal_the_librarys_one_by_one(tiny_text_encoder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_text_encoder)
    reference = transformers.AutoModel.from_pretrained(tiny_text_encoder)

    def hidden(text):
        return reference(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]

    def unit(text):
        return nn.functional.normalize(hidden(text).mean(0), dim=0)

    def ours(pooling):
        return TextEncoder(
            find_pretrained(str(tiny_text_encoder)),
            ClassifyOptions(text_pooling=pooling),
            {"labels": ["Nodule"]},
        )

    reports = ["There is a nodule. No effusion", "Clear"]
    torch.testing.assert_close(ours("cls")(reports), torch.stack([hidden(r)[0] for r in reports]))
    torch.testing.assert_close(
        ours("mean")(reports), torch.stack([hidden(r).mean(0) for r in reports])
    )
    sentences = torch.stack([unit("There is a nodule"), unit("No effusion")])
    mention = (sentences @ (unit("nodule") - unit("no nodule"))).max()
    torch.testing.assert_close(
        ours("sentences")(reports)[0], torch.cat([sentences.mean(0), mention[None]])
    )
    encoder = ours("cls")
    encoder(["nodule " * 100, "clear"])
    assert encoder.cuts == 1


@pytest.mark.parametrize(("side", "rim"), [(16, 2), (7, 0), (3, 0), (26, 3)])
def test_peaks_are_torchs_adaptive_pooling(tiny_resnet, side, rim):
    ours = ImageEncoder(find_pretrained(str(tiny_resnet)), ClassifyOptions(image_pooling="peaks"))
    features = torch.randn(2, 5, side, side)
    means = nn.functional.adaptive_avg_pool2d(nn.functional.pad(features, [-rim] * 4), 3)
    expected = [means.flatten(2), nn.functional.adaptive_max_pool2d(features, 4).flatten(2)]
    torch.testing.assert_close(ours.pool([features]), torch.cat(expected, 2).flatten(1))


@torch.no_grad()
def test_resnet_features_are_the_librarys_pooled_output(tiny_resnet):
    ours = ImageEncoder(find_pretrained(str(tiny_resnet)), ClassifyOptions(image_pooling="mean"))
    pixels = torch.randint(255, (64, 64), dtype=torch.uint8)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = transformers.AutoModel.from_pretrained(tiny_resnet)(
        ((pixels / 255 - mean) / std)[None]
    )
    torch.testing.assert_close(ours([pixels]), expected.pooler_output.flatten(1))
