"""The sheet's sentences on what leaves a hospital, who sees it, and what risks remain."""

from collections.abc import Iterator, Mapping, Sequence

from wardround.core.study import FEWEST_TO_HIDE, Study
from wardround.core.task import Task
from wardround.report.sheet.exposure import SiteFacts

_MOST_NAMES = 6
_ALL = "The coordinator and all hospitals"


def listed(names: Sequence[str]) -> str:
    """Join names as in a sentence, and cut a long list short so that the sheet stays one page."""
    if len(names) > _MOST_NAMES:
        return f"{', '.join(names[: _MOST_NAMES - 1])} and {len(names) - _MOST_NAMES + 1} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def what_leaves(study: Study, task: Task, *, trains: bool) -> Iterator[tuple[str, str, str]]:
    """Yield a heading, what leaves, and who sees it."""
    if trains:
        yield from _from_training(study, task)
    if study.evaluated:
        yield (
            "Test scores",
            "How well each model does on the hospital's test patients, overall and by class, with "
            "their numbers, the spread of the scores and of any difference, and whether the "
            "hospital had trained a model.",
            f"{_ALL}.",
        )
    else:
        outside = " The noise does not cover them." if trains and study.privacy.epsilon else ""
        yield (
            "Test scores",
            "How well the finished model does on the hospital's test patients, overall and by "
            f"class, with their numbers, the scores' spread, and coarse curves.{outside}",
            f"{_ALL}. Only the coordinator gets the curves.",
        )
    if trains and study.compare_with_local:
        yield (
            "Comparison",
            "The same scores for a model that the hospital trains alone, and the spread of the "
            "difference. That model never leaves.",
            f"{_ALL}.",
        )
    machine = "whether it has a graphics card, its speed, " * trains
    yield (
        "Technical facts",
        f"That the hospital is connected, {machine}how far it is, and that it has failed, but "
        "never why.",
        "The coordinator.",
    )


def _from_training(study: Study, task: Task) -> Iterator[tuple[str, str, str]]:
    noisy, trainers = bool(study.privacy.epsilon), len(study.training_sites)
    update = "In each round of training, the change that the hospital's data made to the model."
    if task.sums_hold:
        update += f" Once before that, {task.sums_hold}."
    if noisy:
        update += " Random noise is added first (differential privacy)."
    if study.privacy.secure_aggregation:
        seen = (
            "It is masked. The coordinator learns the sum over the hospitals, and the rough size "
            "of each update. Exceptions are below."
        )
    else:
        seen = "The coordinator sees each hospital's own."
        seen += " Each of the two can work out the other's." * (trainers == 2)
    yield "Updates", update, f"{seen} The hospitals get the model that results."
    facts = [
        "The numbers of training cases and patients" if noisy else "The number of training cases",
        *[f"the names of its {task.outputs_key}"] * bool(task.outputs_key),
        "which parts of the model it trains",
        *[task.summary_holds] * bool(task.summary_holds),
        *["one checksum of all of its data"] * (not noisy),
    ]
    yield (
        "Counts and names",
        f"{listed(facts)}.{' The noise does not cover these.' * noisy}",
        "The coordinator. All hospitals learn the counts and names, and their weight in the sum.",
    )
    if not noisy:
        yield (
            "Averages",
            "During training, averages over patients: the model's error, uncertainty and scores, "
            "counts of its right and wrong answers, the mean and spread of numbers that describe "
            "the images, and whether the data looks faulty.",
            "The coordinator. All hospitals get what the model keeps of them, and learn if one is "
            "set aside as faulty.",
        )


def on_small_groups(study: Study) -> str:
    if (fewest := study.privacy.min_patients) == 1:
        return (
            "This study sets min_patients = 1, so a score or an average may be that of a single "
            "patient."
        )
    return f"No score or average of fewer than {fewest} patients leaves."


def why_unmasked(study: Study) -> str:
    if (trainers := len(study.training_sites)) < FEWEST_TO_HIDE:
        return f"it needs {FEWEST_TO_HIDE} hospitals that train, and this study has {trainers}"
    return "this study's settings switch it off"


def remaining_risks(study: Study, facts: Mapping[str, SiteFacts]) -> Iterator[str]:
    if epsilon := study.privacy.epsilon:
        unit = "file" if study.privacy.one_file_per_patient else "patient"
        yield (
            f"Differential privacy, with epsilon {epsilon:g} for each {unit}, limits what the "
            f"updates and the model reveal of any one training {unit}, whatever the others do. "
            "Epsilon 1 is strict, and 8 is loose. Training anew spends it again, and it "
            "does not cover an earlier model that had none."
        )
    else:
        yield (
            "This study has no differential privacy, so the updates and the finished model may "
            "reveal something of a patient, the more so the fewer the patients are."
        )
    if not study.privacy.secure_aggregation:
        return
    together = "all other hospitals that train a part"
    if quorum := study.federation.quorum:
        together = f"{quorum} hospitals ({quorum - 1} in a round that only {quorum} attend), or "
        together += "all others that train a part,"
    yield (
        f"Masking fails if the coordinator runs altered software, or if {together} side with it."
        + " It may also compare the sums of rounds with different hospitals." * bool(quorum)
    )
    yield _on_large_sites(study, facts)
    can_spare = len(study.training_sites) > FEWEST_TO_HIDE and not study.privacy.epsilon
    if can_spare and study.federation.faulty_sites == "set-aside":
        yield (
            "If training starts again without a faulty hospital, the coordinator can work out that "
            "hospital's first update and sums."
        )


def _on_large_sites(study: Study, facts: Mapping[str, SiteFacts]) -> str:
    text = "If one hospital has most cases, or all of one kind, the sum is close to its update."
    if facts.keys() != set(study.training_sites):
        return text
    largest = max(facts, key=lambda site: facts[site].cases)
    share = facts[largest].cases / sum(site.cases for site in facts.values())
    return f"{text} The largest here, {largest}, has {share:.0%} of the training cases."
