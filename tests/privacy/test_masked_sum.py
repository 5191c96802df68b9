"""The protocol alone, on numbers that the test knows."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from wardround.core.errors import InputError, WardroundError
from wardround.core.privacy.keys import derive, new_secret
from wardround.core.progress import Silent
from wardround.core.seeds import digest
from wardround.core.study import Compute, Federation, Privacy, Section, Site, Study
from wardround.federation.aggregation.masking.cryptography import KeyPair, add_mask, combine, split
from wardround.federation.aggregation.masking.fixed_point import Layout
from wardround.federation.aggregation.masking.masked_sum import MaskedSum
from wardround.federation.aggregation.masking.masker import Masker
from wardround.federation.link import Link, Question, QuorumError
from wardround.federation.messages import WHOLE, Message
from wardround.federation.replies import Offering
from wardround.federation.requests import Train, parse_request
from wardround.federation.saver import Saver

CASES = {"a": 10, "b": 200_000, "c": 350, "d": 12_000, "e": 40}


class Sites:
    """An engine, which keeps all that passes. A reply that is `late` is kept but not delivered."""

    def __init__(self, folder, saver, scale=1.0):
        federation = Federation(quorum=3, deadline_seconds=1e-9)
        sites = {name: Site(data=Path(name)) for name in CASES}
        self.study = Study("", "", 0, federation, Privacy(), Compute(), Section(), sites)
        self.folder, self.saver = folder, saver
        rng = np.random.default_rng(0)
        self.updates = {
            site: {
                "p.weight": torch.tensor(rng.standard_t(3, 50_000) * scale, dtype=torch.float32),
                "p.running_var": torch.tensor(rng.random(3) * [1e-6, 1, 1e4], dtype=torch.float32),
                "p.batches": torch.tensor(cases),
            }
            for site, cases in CASES.items()
        }
        self.maskers, self.requests, self.seen = {}, {}, {}
        self.late, self.change = set(), lambda site, ask, reply: None
        self.restart(*CASES)

    def restart(self, *sites):
        self.saver.wait()
        for site in sites:
            self.maskers[site] = Masker(site, self.study, self.folder / site, self.saver)

    def send(self, site, request):
        self.requests[site] = Message.decode(request).body

    def receive(self):
        while self.requests:
            site, body = self.requests.popitem()
            if body["ask"] == "train":
                update = self.updates[site]
                offer = self.maskers[site].offer(1, update, {"p.weight"}, update.copy)
                reply = Message({"offer": offer.model_dump()})
            else:
                reply = self.maskers[site].answer(parse_request(body))
            self.seen[site, body["ask"]] = body, reply
            self.change(site, body["ask"], reply)
            if (site, body["ask"]) not in self.late:
                return site, reply.encode()
        return None

    def work_done(self, site):
        return 0.0

    def mean(self):
        link = Link(self, self.study, Silent())
        question = Question("round 1", Train(plan={}, round=1), Offering)

        def weigh(replies):
            shares = {site: CASES[site] / sum(map(CASES.get, replies)) for site in replies}
            return {WHOLE: shares, "p": shares}

        layout = Layout.of(self.updates["a"], {"p.weight"})
        adding = MaskedSum(link, self.study, question, 1, layout, weigh)
        return adding.add_up(link.ask_enough(CASES, question), mean=True)

    def assert_mean_is_of(self, sites):
        mean, weights = self.mean()
        assert "".join(weights[WHOLE]) == sites
        for name, found in mean.items():
            own = [self.updates[site][name].double().numpy() for site in sites]
            expected = np.average(own, 0, [CASES[site] for site in sites])
            if name == "p.weight":
                assert np.linalg.norm(found.numpy() - expected) < 1e-3 * np.linalg.norm(expected)
            else:
                np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.fixture
def make(tmp_path):
    with Saver() as saver:
        yield partial(Sites, tmp_path, saver)


def assert_is_noise(vector, update):
    """Keys are random, so each bound is one that true noise passes all but once in a billion."""
    counts = np.stack([np.bincount(c, minlength=256) for c in vector.numpy().view("4u1").T])
    assert stats.chisquare(counts, axis=1).pvalue.min() > 1e-9
    assert stats.spearmanr(vector, update).pvalue > 1e-9
    assert stats.pearsonr(vector[1:].double(), vector[:-1].double()).pvalue > 1e-9


@pytest.mark.parametrize("scale", [1e-12, 1e-4, 1, 1e9])
def test_the_mean_is_right_for_sites_of_10_to_200000_cases(make, scale):
    make(scale).assert_mean_is_of("abcde")


@pytest.mark.parametrize(
    ("step", "remaining"),
    [("train", "ace"), ("share", "ace"), ("mask", "ace"), ("unmask", "abcde")],
)
def test_the_largest_sites_may_drop_out_at_any_step(make, step, remaining):
    sites = make()
    sites.late = {("b", step), ("d", step)}
    sites.assert_mean_is_of(remaining)


def test_an_upload_is_noise_even_with_all_that_the_coordinator_learns(make):
    sites = make()
    sites.late = {("b", "mask")}
    sites.assert_mean_is_of("acde")
    vectors = {site: sites.seen[site, "mask"][1].tensors.values() for site in CASES}
    uploads = {site: sites.seen[site, "mask"][1].tensors["p:32"] for site in CASES}
    for site, upload in uploads.items():
        assert_is_noise(upload, sites.updates[site]["p.weight"])

    def secret_of(site):
        given = {
            "abcde".index(by): sites.seen[by, "unmask"][1].body["shares"][site] for by in "acd"
        }
        return combine({place: bytes.fromhex(share) for place, share in given.items()}, 5, 3)

    request, keys = sites.seen["a", "mask"][0], sites.seen["a", "share"][0]["keys"]
    terms, pairing = digest(1, request["weights"], request["ranges"]), KeyPair(secret_of("b"))
    assert pairing.public == keys["b"][1]
    for other in "acde":
        key = pairing.agree(keys[other][1], terms)
        add_mask(vectors["b"], key, subtract=other > "b")
        add_mask(vectors[other], key, subtract=other < "b")
        add_mask(vectors[other], derive(secret_of(other), terms), subtract=True)
    # The late upload keeps its own mask, and the others keep those between them.
    for site, upload in uploads.items():
        assert_is_noise(upload, sites.updates[site]["p.weight"])
    assert sum(uploads[site] for site in "acde").abs().max() < 2**30  # so the stripping was right


def test_a_repeated_round_has_the_sites_and_weights_of_the_first(make):
    sites = make()
    sites.late = {("b", "mask")}
    first = sites.mean()
    sites.late = set()
    sites.restart(*CASES)
    again = sites.mean()
    assert again[1] == first[1] and "b" not in again[1][WHOLE]
    assert json.loads((sites.folder / "a").read_text())["1"][WHOLE].keys() == set("acde")


def test_a_repeated_round_does_not_go_on_without_a_site_of_the_first(make):
    sites = make()
    sites.mean()
    sites.change = lambda site, ask, reply: site == "b" and reply.body.update(failed=True)
    with pytest.raises(QuorumError, match="b: it failed"):
        sites.mean()


@pytest.mark.parametrize("other", ["sites", "weights"])
def test_a_restarted_site_refuses_a_second_sum_of_one_round(make, monkeypatch, other):
    sites = make()
    sites.mean()
    sites.restart(*CASES)
    sites.change = lambda site, ask, reply: reply.body.get("offer", {}).update(unmasked=None)
    if other == "sites":
        sites.late = {("b", "mask")}
    else:
        monkeypatch.setitem(CASES, "b", 7)
    with pytest.raises(InputError, match="round 1 again, with other sites or weights"):
        sites.mean()


@pytest.mark.parametrize("step", ["share", "mask", "unmask"])
def test_a_site_takes_each_step_once(make, step):
    sites = make()

    def ask_twice(site, ask, reply):
        if ask == step:
            assert sites.maskers[site].answer(parse_request(sites.seen[site, ask][0])).body == {
                "lacks_keys": True
            }

    sites.change = ask_twice
    sites.assert_mean_is_of("abcde")


@pytest.mark.parametrize("step", ["train", "share", "mask"])
def test_sites_that_restart_between_steps_stay_in_the_sum(make, step):
    sites, once = make(), set("abc")

    def restart(site, ask, reply):
        if ask == step and site in once:
            once.remove(site)
            sites.restart(site)

    sites.change = restart
    sites.assert_mean_is_of("abcde")


@pytest.mark.parametrize(
    ("step", "change", "message"),
    [
        ("share", lambda body: body["keys"].update(a=body["keys"]["b"]), "keys that the sites"),
        ("mask", lambda body: body["ranges"].update({"p:32": -9}), "would clip"),
        ("unmask", lambda body: body.update(arrived=["a", "e"]), "this site and 2 others"),
    ],
)
def test_a_site_refuses_what_would_expose_or_clip_it(make, step, change, message):
    sites = make()
    honest = sites.send

    def send(site, request):
        honest(site, request)
        if sites.requests[site]["ask"] == step:
            change(sites.requests[site])

    sites.send = send
    with pytest.raises(InputError, match=message):
        sites.mean()


def test_a_wrong_share_is_noticed(make):
    sites = make()
    sites.change = lambda site, ask, reply: reply.body.get("shares", {}).update(a="0" * 32)
    with pytest.raises(WardroundError, match="did not cancel"):
        sites.mean()


@pytest.mark.parametrize("needed", [3, 5])
def test_it_takes_enough_shares(needed):
    secret = new_secret()
    shares = list(enumerate(split(secret, 5, needed)))
    assert combine(dict(shares[-needed:]), 5, needed) == secret
    assert combine(dict(shares[1 - needed :]), 5, needed) != secret


def test_no_key_serves_twice(make):
    sites, keys = make(), []
    for _ in range(2):
        sites.mean()
        keys += [key for pair in sites.seen["a", "share"][0]["keys"].values() for key in pair]
    assert len(set(keys)) == 2 * 2 * len(CASES)


def test_a_quorum_of_sites_can_rebuild_a_secret_and_fewer_cannot(make):
    """The bound that docs/privacy.md states, for a quorum of three among five."""
    sites, held = make(), {}

    def note_shares(site, ask, reply):
        if ask == "mask":
            held[site] = sites.maskers[site]._attempt

    sites.change = note_shares
    sites.mean()
    shares = {"abcde".index(site): held[site].shares["a"][16:] for site in "bcd"}
    assert combine(shares, 5, 3) == held["a"].pair_secret
    del shares[1]
    assert combine(shares, 5, 2) != held["a"].pair_secret
