import csv
import json
import os

import pytest
import transformers

import wardround
from wardround.engines.flare.transport import Transport
from wardround.imaging.tables import write_table
from wardround.report.run_record import read_rounds
from wardround.tasks.classify import phantom
from wardround.tasks.classify.learning import ClassifyLearner
from wardround.workflows.deployment.joined_site import JoinedSite

MARKER = "janedoe"


@pytest.fixture
def marked_study(tmp_path, tiny_encoder):
    """The marker is in the folder's name, and in each file name, patient id and report."""
    site = tmp_path / MARKER / "north"
    phantom.write_site(site, 30, 0, reports=True)
    with (site / "cases.csv").open(encoding="utf-8-sig") as table:
        rows = list(csv.DictReader(table))
    for row in rows:
        name = row["image"].replace("phantom", MARKER)
        (site / row["image"]).rename(site / name)
        row |= {key: f"{MARKER} {row[key]}" for key in ("patient_id", "report")} | {"image": name}
    write_table(site / "cases.csv", list(rows[0]), rows)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "no", "nodule", MARKER]
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(words), intermediate_size=8, **shape)
    transformers.BertModel(config).save_pretrained(tmp_path / "words")
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    tokenizer.save_pretrained(tmp_path / "words")
    (site.parent / "study.toml").write_text(f"""
        task = "classify"
        federation.rounds = 2
        sites.north = {{}}
        [classify]
        image_encoder = '{tiny_encoder}'
        text_encoder = '{tmp_path / "words"}'
        image_size = 56
    """)
    return site.parent / "study.toml"


def test_nothing_of_a_patient_reaches_the_coordinator(deploy, marked_study, monkeypatch):
    sent, honest = [], Transport.send

    def send(self, peer, fields, content=b""):
        if peer == "coordinator":
            sent.append((fields, content))
        honest(self, peer, fields, content)

    def fail(self, prepared, optimisers, work):
        raise ValueError(f"cannot use {prepared.data.cases[0]}")

    monkeypatch.setattr(Transport, "send", send)
    deployment = deploy(marked_study)
    coordinator = deployment.serve()
    with monkeypatch.context() as patch:
        patch.setattr(ClassifyLearner, "train", fail)
        with pytest.raises(wardround.WardroundError, match=MARKER):
            deployment.join("north").result()
    assert coordinator.shows("north has stopped with an error")
    at_site, run = deployment.join("north").result(), coordinator.result()

    written = [path for path in run.folder.rglob("*") if path.is_file()]
    seen = [json.dumps(fields).encode() + content for fields, content in sent]
    seen += [os.fsencode(path) + path.read_bytes() for path in written]
    assert MARKER.encode() not in b"".join(seen) + "".join(coordinator.lines).encode()
    assert MARKER in (at_site.site("north") / "log.txt").read_text()

    # The site's own record accounts for every byte of its replies.
    log = map(json.loads, (at_site.site("north") / "traffic.jsonl").read_text().splitlines())
    assert sum(line["bytes"] for line in log if "sent" in line) == sum(len(c) for _, c in sent)
    found = wardround.predict(at_site.model, marked_study.parent / "north", deployment.folder / "p")
    assert found.inputs == 30


def test_a_private_study_survives_a_restart_within_its_budget(toy, monkeypatch):
    settings, honest, failed = {"privacy.epsilon": 4}, JoinedSite.before, []

    def b_fails_before_its_first_upload(self, request):
        if self.name == "b" and request.ask == "mask" and not failed:
            failed.append(request)
            raise MemoryError
        return honest(self, request)

    monkeypatch.setattr(JoinedSite, "before", b_fails_before_its_first_upload)
    coordinator, (_, b, _) = (
        toy.serve(overrides=settings),
        [toy.join(s, overrides=settings) for s in "abc"],
    )
    with pytest.raises(wardround.WardroundError, match="MemoryError"):
        b.result()
    at_b = toy.join("b", overrides=settings).result()
    assert all(len(line["sites"]) == 3 for line in read_rounds(coordinator.result().folder))
    assert 3.98 < json.loads((at_b.site("b") / "ledger.json").read_text())["epsilon"] <= 4
    assert "epsilon at most 4" in (at_b.model / "README.md").read_text()
