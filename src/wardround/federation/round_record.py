"""Build the part of a line of rounds.jsonl that is about the sites."""

from collections.abc import Collection, Mapping

from wardround.core.task import Json
from wardround.federation.link import Answers, Link
from wardround.federation.messages import WHOLE, Weights
from wardround.federation.replies import AuditReport, ScoreReport, TrainingReport


def round_record(
    trained: Answers[TrainingReport],
    validated: Answers[ScoreReport],
    audits: Mapping[str, AuditReport],
    weights: Weights,
    link: Link,
    metrics: Collection[str],
) -> Json:
    sites: dict[str, Json] = {}
    for site, weight in weights[WHOLE].items():
        sites[site] = trained.replies[site].model_dump(exclude={"round", "offer"})
        sites[site] |= {
            "weight": weight,
            "bytes_up": link.bytes_up[site],
            "bytes_down": link.bytes_down[site],
        }
        if (audit := audits.get(site)) and audit.skill is not None:
            sites[site]["skill"] = audit.skill
        if report := validated.replies.get(site):
            sites[site]["validation"] = {name: report.metrics.get(name) for name in metrics}
    unchanged = [part for part, shares in weights.items() if not shares]
    reports = trained.replies.values()
    incidents = {
        "rejected": validated.rejected | trained.rejected,
        "missing": sorted({*trained.missing, *validated.missing}),
        "held": [p for p in unchanged if any(r.examples_by_part[p] for r in reports)],
    }
    return {"sites": sites} | {key: value for key, value in incidents.items() if value}
