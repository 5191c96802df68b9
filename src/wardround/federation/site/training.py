"""A site's round: load the global model, train it, save the state, and reply with the change."""

from dataclasses import dataclass

import torch

from wardround.core.errors import InputError
from wardround.core.parts import Tensors, all_finite, group, snapshot, tensors_of, under
from wardround.core.progress import Progress
from wardround.core.seeds import seeded
from wardround.core.task import Learner
from wardround.core.work import LocalWork
from wardround.federation.aggregation.plain import PlainUpload
from wardround.federation.aggregation.updates import UpdateFormat
from wardround.federation.differential_privacy.private_site import NoiselessSite
from wardround.federation.faults.update_lengths import length_of
from wardround.federation.messages import DIVERGED, Message
from wardround.federation.requests import Train
from wardround.federation.site.disclosure import Disclosure
from wardround.federation.site.prepared import PreparedSite
from wardround.federation.site.state import SiteState, optimisers_state, restore_optimisers
from wardround.federation.study_state import GlobalModel


@dataclass(frozen=True)
class SiteTrainer:
    name: str
    state: SiteState
    privacy: NoiselessSite
    disclosure: Disclosure
    progress: Progress

    def train(
        self, site: PreparedSite, model: GlobalModel, request: Train, upload: PlainUpload
    ) -> Message:
        """Train a round. A repeated request gets the stored reply, so no round is trained twice."""
        before = self.state.read(("optimiser/", "local/", "residual/"))
        identity = {"round": request.round, "model": request.model, "data": site.fingerprint}
        if request.restarts:
            identity["restarts"] = request.restarts
        if request.restarts > before.body.get("restarts", 0):
            before = Message({})
        update_format = UpdateFormat.of(site.learner, site.learners.study.federation.compression)
        if before.body == identity:
            reply = self.state.last_reply()
        elif (request.restarts, request.round) <= (
            before.body.get("restarts", 0),
            before.body.get("round", 0),
        ):
            raise InputError(
                f"The coordinator asks for round {request.round} anew, but this site has trained "
                f"round {before.body['round']}. Was its run folder put back from an older copy?"
            )
        else:
            reply, after = self._train(site, model, request, before.tensors, update_format)
            # A diverged round is not kept: the coordinator rejects it, and a retry starts clean.
            if all(map(all_finite, reply.tensors.values())):
                self.state.write(Message(identity, after), reply.encode())
            # Send no numbers: a mask would hide the NaN, and its position is not covered by noise.
            elif self.privacy.adds_noise or not upload.is_readable:
                return DIVERGED
        return upload.update(
            reply, update_format.parameters, lambda: self.state.last_reply().tensors
        )

    def _train(
        self,
        site: PreparedSite,
        model: GlobalModel,
        request: Train,
        before: Tensors,
        update_format: UpdateFormat,
    ) -> tuple[Message, Tensors]:
        """Return the report with the update, and the state for the next round."""
        learner, study = site.learner, site.learners.study
        number = request.round
        # With the same seeds, round 1's sums before and after a restart would differ by one update.
        attempt = [f"restart {request.restarts}"] if request.restarts and number == 1 else []
        site.load_model(model, before)
        optimisers = learner.optimisers()
        restore_optimisers(optimisers, group("optimiser", before))
        site.learners.loaded = None
        learner.model.train()
        anchors = _anchors(learner, model) if study.federation.algorithm == "fedprox" else {}
        with (
            seeded(study.seed, self.name, number, *attempt) as rng,
            self.progress.last_bar(f"Round {number}", 1) as advance,
        ):
            runtime = site.learners.runtime
            work = LocalWork(
                study.federation,
                number,
                runtime,
                rng,
                anchors,
                advance,
                site.min_patients,
                request.cool_down,
            )
            work = self.privacy.work(work, site, model.tensors | before)
            trained = learner.train(site.data, optimisers, work)

        shared = tensors_of(learner, "shared")
        if self.privacy.adds_noise:  # a buffer would hold statistics that no noise covers
            buffers = shared.keys() - update_format.parameters
            shared |= {name: model.tensors[name] for name in buffers}
        update, residual = update_format.pack(model.tensors, shared, group("residual", before))
        by_part, figures = self.privacy.figures(work, trained, site)
        figures["length"] = length_of(update, update_format.parameters)
        report = self.disclosure.training_report(work, by_part, figures)
        after = under("optimiser", optimisers_state(optimisers)) | under("residual", residual)
        after |= under("local", snapshot(tensors_of(learner, "local")))
        return Message(report.model_dump(), update), after


def _anchors(learner: Learner, model: GlobalModel) -> dict[torch.Tensor, torch.Tensor]:
    shared = (p for name, p in learner.model.named_parameters() if name in model.tensors)
    return {parameter: parameter.detach().clone() for parameter in shared}
