"""Turn each model's scores at each site into the arms' figures, differences and intervals."""

from collections.abc import Mapping, Sequence

from wardround.core.statistics.intervals import Estimate
from wardround.core.statistics.site_means import mean_metrics, metrics_by_site
from wardround.core.study import Study
from wardround.core.task import Json, Task

#: An arm's scores in one seed: by the site that owns the model (or None), and the site scored at.
ArmScores = Mapping[str | None, Mapping[str, Json]]
_BySite = dict[str, Estimate]


def arm_metrics(task: Task, study: Study, by_seed: Sequence[ArmScores]) -> Json:
    """Average an arm's scores over its seeds, in the shape of metrics.json."""
    figures = {
        site: mean_metrics(
            [mean_metrics([s["metrics"] for s in _scores_at(arm, site)]) for arm in by_seed]
        )
        for site in study.sites
    }
    return metrics_by_site(task, figures, study.training_sites)


def contrasts(
    task: Task, study: Study, arms: Mapping[str, Sequence[ArmScores]], patients: Mapping[str, int]
) -> Json:
    """By judged metric: each arm's "figures", the federated arm's "lead" on it, and a "matrix"."""

    def as_json(estimate: Estimate) -> Json:
        seeds = estimate.by_seed
        return {
            "value": estimate.value,
            "half_width": estimate.half_width(patients),
            "spread": float(seeds.std(ddof=1)) if len(seeds) > 1 else None,
        }

    def table(by_site: _BySite) -> Json:
        trainers = [by_site[site] for site in study.training_sites if site in by_site]
        return {
            "sites": {site: as_json(estimate) for site, estimate in by_site.items()},
            "mean": as_json(Estimate.mean(trainers)) if trainers else None,
        }

    results = {}
    for metric in (name for name, measure in task.metrics.items() if measure.judged):
        figures = {arm: _estimates(by_seed, metric, study) for arm, by_seed in arms.items()}
        federated, lower = figures["federated"], task.metrics[metric].lower_is_better
        leads = {
            arm: _lead(federated, other, lower_is_better=lower)
            for arm, other in figures.items()
            if arm != "federated"
        }
        results[metric] = {
            "figures": {arm: table(by_site) for arm, by_site in figures.items()},
            "lead": {arm: table(by_site) for arm, by_site in leads.items()},
            "matrix": _matrix(arms, metric),
        }
    return results


def _lead(ours: _BySite, theirs: _BySite, *, lower_is_better: bool) -> _BySite:
    high, low = (theirs, ours) if lower_is_better else (ours, theirs)
    return {site: high[site] - low[site] for site in theirs if site in ours}


def _scores_at(arm: ArmScores, site: str) -> list[Json]:
    """The scores that count at a site: of its own model if it has one, else of every model."""
    return [arm[site][site]] if site in arm else [scores[site] for scores in arm.values()]


def _estimates(by_seed: Sequence[ArmScores], metric: str, study: Study) -> _BySite:
    estimates = {}
    for site in study.sites:
        models = [
            [
                Estimate.of(site, value, scores["draws"].get(metric))
                for scores in _scores_at(arm, site)
                if (value := scores["metrics"].get(metric)) is not None
            ]
            for arm in by_seed
        ]
        if all(models):
            estimates[site] = Estimate.over_seeds([Estimate.mean(of_seed) for of_seed in models])
    return estimates


def _matrix(arms: Mapping[str, Sequence[ArmScores]], metric: str) -> list[Json]:
    return [
        {
            "arm": arm,
            "owner": owner,
            "sites": {
                site: mean_metrics([seed[owner][site]["metrics"] for seed in by_seed]).get(metric)
                for site in scores
            },
        }
        for arm, by_seed in arms.items()
        for owner, scores in by_seed[0].items()
    ]
