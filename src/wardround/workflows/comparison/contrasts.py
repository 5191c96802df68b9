"""Turn each model's scores at each site into the arms' figures, differences and intervals."""

from collections.abc import Collection, Mapping, Sequence

from wardround.core.figures import Measure
from wardround.core.statistics.intervals import Estimate
from wardround.core.statistics.like_with_like import scored_by_all, without_repeats
from wardround.core.statistics.site_means import mean_metrics, metrics_by_site
from wardround.core.study import Study
from wardround.core.task import Json, Task
from wardround.report.comparison_page import COMPARISON_FORMAT

#: An arm's scores in one seed: by the site that owns the model (or None), and the site scored at.
ArmScores = Mapping[str | None, Mapping[str, Json]]
_BySite = dict[str, Estimate]


def comparison_of(
    task: Task,
    study: Study,
    arms: Mapping[str, Sequence[ArmScores]],
    patients: Mapping[str, int],
    seeds: Sequence[int],
) -> tuple[Json, Json]:
    """Return the content of a comparison's details.json, and of its comparison.json."""
    details = {
        "format": COMPARISON_FORMAT,
        "study": study.settings(),
        "seeds": list(seeds),
        "run": None,
        "patients": dict(patients),
        "metrics": contrasts(task, study, arms, patients),
        **class_contrasts(task, study, arms, patients),
    }
    return details, {arm: arm_metrics(task, study, by_seed) for arm, by_seed in arms.items()}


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
    """By judged metric: each arm's "figures", the federated arm's "lead" on it, and a "matrix".

    Without a federated arm, the first one leads.
    """
    judged = {name: measure for name, measure in task.metrics.items() if measure.judged}
    results = _contrasts(task, study, arms, patients, judged)
    return {name: result | {"matrix": _matrix(arms, name)} for name, result in results.items()}


def class_contrasts(
    task: Task, study: Study, arms: Mapping[str, Sequence[ArmScores]], patients: Mapping[str, int]
) -> Json:
    """Return the "classes" and "counts" of details.json.

    The first is as `contrasts`, by "METRIC/CLASS". The second has each site's numbers of patients.
    """
    scores = {site: _scores_at(arms[_leading(arms)][0], site)[0] for site in study.sites}
    judged = {
        name: measure
        for own in scores.values()
        for name in own["metrics"]
        if "/" in name and (measure := task.class_metrics.get(name.partition("/")[0]))
        if measure.judged
    }
    return {
        "classes": _contrasts(task, study, arms, patients, judged),
        "counts": {site: own["counts"] for site, own in scores.items() if "counts" in own},
    }


def _leading(arms: Collection[str]) -> str:
    return "federated" if "federated" in arms else next(iter(arms))


def _contrasts(
    task: Task,
    study: Study,
    arms: Mapping[str, Sequence[ArmScores]],
    patients: Mapping[str, int],
    measures: Mapping[str, Measure],
) -> Json:
    """Means are over the sites in "averaged". Those not "alike" only repeat another metric."""

    def as_json(estimate: Estimate) -> Json:
        seeds = estimate.by_seed
        return {
            "value": estimate.value,
            "half_width": estimate.half_width(patients),
            "spread": float(seeds.std(ddof=1)) if len(seeds) > 1 else None,
        }

    def table(by_site: _BySite, averaged: Sequence[str]) -> Json:
        terms = [by_site[site] for site in averaged if site in by_site]
        return {
            "sites": {site: as_json(estimate) for site, estimate in by_site.items()},
            "mean": as_json(Estimate.mean(terms)) if terms else None,
        }

    distinct = {
        site: [
            without_repeats(task, s["metrics"])
            for a in arms.values()
            for s in _scores_at(a[0], site)
        ]
        for site in study.sites
    }
    results, leading = {}, _leading(arms)
    for metric, measure in measures.items():
        figures = {arm: _estimates(by_seed, metric, study) for arm, by_seed in arms.items()}
        leads = {
            arm: _lead(figures[leading], other, lower_is_better=measure.lower_is_better)
            for arm, other in figures.items()
            if arm != leading
        }
        alike = [s for s in study.sites if any(m.get(metric) is not None for m in distinct[s])]
        candidates = (site for site in study.training_sites or study.sites if site in alike)
        averaged = scored_by_all(candidates, figures.values())
        results[metric] = {
            "figures": {arm: table(by_site, averaged) for arm, by_site in figures.items()},
            "lead": {arm: table(by_site, averaged) for arm, by_site in leads.items()},
            "alike": alike,
            "averaged": averaged,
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
