"""A site's side of a comparison across sites. No model and no single patient's score leaves it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wardround.core.cache import Cache
from wardround.core.cases.patient_ids import count_patients
from wardround.core.errors import InputError
from wardround.core.files import make_folder
from wardround.core.progress import Progress, Silent
from wardround.core.registry import find_task
from wardround.core.task import Json, SiteData
from wardround.federation import requests
from wardround.federation.messages import Message
from wardround.federation.site.state import STATE_FILE, fingerprint_in
from wardround.report.site_page import write_site_page
from wardround.workflows.comparison.arms import Arms
from wardround.workflows.comparison.cross_scoring import score_test, shareable
from wardround.workflows.comparison.of_a_run import LOCAL, RunComparison
from wardround.workflows.comparison.paired import paired_scores
from wardround.workflows.data_checks.read_sites import read_sites
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.models.model_folder import load_model, read_record


@dataclass(frozen=True)
class DataByArm:
    """A site's data as each model reads it, without the test patients that any has learnt from."""

    arms: Mapping[str, SiteData]
    #: Whether the site's other patients trained one of the models.
    trained: bool = False


def read_for(
    comparison: RunComparison, sites: Sequence[str], progress: Progress
) -> dict[str, DataByArm]:
    study, task = comparison.writer.study, find_task(comparison.writer.study.task)
    models = comparison.given_models
    lineage, read = Lineage.of_all(models.values()), dict[str, dict[str, SiteData]]()
    # Records of one model say nothing of the patients that another has learnt from.
    of_each = [Lineage.of(model) for model in models.values()]
    unrecorded = [site for site in sites if any(one.named_like(site) for one in of_each)]
    lineage.recognised.update(unrecorded)
    study = study.with_values({f"sites.{site}": {"role": "train"} for site in unrecorded})
    for arm, model in models.items():
        own = replace(study, options=task.options.model_validate(read_record(model).options))
        shown = Silent() if read else progress
        read[arm] = read_sites(own, task, shown, sites, lineage=lineage, planned=True)
    for site in sites:
        is_named = any(trainer["site"] in (site, None) for trainer in lineage.trainers)
        if study.evaluated and site in study.training_sites and not is_named:
            progress.about(site).warn(
                "Only its test split is scored. If none of its patients trained the model, give "
                'it role = "external" to score all of its cases.'
            )
    # A hospital that trained a model is not external to it, even with new patients only.
    trainers = lineage.recognised.union(filter(lineage.names, sites))
    return {
        site: DataByArm({arm: read[arm][site] for arm in models}, site in trainers)
        for site in sites
    }


@dataclass(frozen=True)
class ComparingSite:
    name: str
    data: DataByArm
    cache: Cache
    comparison: RunComparison
    progress: Progress
    #: False if the coordinator is in this process, and so writes the report itself.
    keeps_report: bool = True

    def handle(self, content: bytes) -> bytes:
        match request := requests.parse_request(Message.decode(content).body):
            case requests.Compare():
                return Message(self._scores()).encode()
            case requests.Publish() if self.keeps_report:
                self.comparison.begin(self.progress)
                # The page would read the folder that "run" names, so the coordinator may name none.
                self.comparison.write(request.details | {"run": None}, request.arms)
            case requests.Publish() | requests.Finish():
                pass  # a site that stopped just after it had the model is sent it again
            case _:
                raise requests.refusal(f"it asks for {request.ask!r}, and only scoring is left")
        return Message({}).encode()

    def _scores(self) -> Json:
        writer, models, data = self.comparison.writer, self.comparison.given_models, self.data.arms
        study, folder = writer.study, make_folder(writer.run.site(self.name), private=True)
        if self.keeps_report:
            self.progress.say(self.comparison.announcement)
        first = next(iter(data.values()))
        if len({frozenset(own.patients("test")) for own in data.values()}) > 1:
            raise InputError(
                f"At the site '{self.name}', the two models can be scored on different patients "
                "only, as their options differ. Evaluate each by itself."
            )
        if study.compare_with_local and self.name in study.training_sites:
            models, data = models | {LOCAL: self._train_alone(first)}, {**data, LOCAL: first}
        patients, minimum = first.patients("test"), study.privacy.min_patients
        arms: dict[str, Json] = {}
        for arm, model in models.items():
            loaded = load_model(model, study.compute.runtime())
            scores = score_test(loaded, self.name, data[arm], self.cache, study, self.progress)
            # The first evaluated model gets the tables of a run's report, with all their intervals.
            task, in_full = loaded.task, bool(study.evaluated) and not arms
            if in_full and patients:
                write_site_page(
                    folder, self.name, task, scores, patients, loaded.calibration, minimum
                )
            own = data[arm].patients("test")
            arms[arm] = shareable(task, scores, own, study, all_draws=in_full)
        count = count_patients(patients)
        shown = count if count >= minimum else 0
        return paired_scores(arms, shown, self.data.trained).model_dump()

    def _train_alone(self, data: SiteData) -> Path:
        run, study = self.comparison.writer.run, self.comparison.writer.study
        # With other data, the test patients might have trained the model that the site received.
        if fingerprint_in(run.site(self.name) / STATE_FILE) != data.fingerprint:
            raise InputError(
                f"The data of the site '{self.name}' has changed since it took part in "
                f"{run.folder}. Put it back as it was."
            )
        alone = replace(
            study.with_values({"federation": {"stop_early": False}}),
            earlier_model=None,
            sizable=False,
            compare_with_local=False,
        )
        arms = Arms(alone, {self.name: data}, self.cache, run.folder, self.progress)
        return arms.local(self.name, read_record(run.model).plan).model
