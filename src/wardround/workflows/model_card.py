"""The README.md in a model's folder. Like the model, it holds nothing of a single patient."""

from importlib.metadata import version

from wardround.core.markdown import as_text
from wardround.core.study import Study
from wardround.core.task import Json, Task
from wardround.federation.coordinator import Candidate


def model_card(study: Study, task: Task, plan: Json, chosen: Candidate, metrics: Json) -> str:
    why = (
        "did best on validation data" if chosen.merits else "is the last, as no site could validate"
    )
    rows = [["Site", "Role", *task.metrics], ["---"] * (2 + len(task.metrics))]
    for name, site in study.sites.items():
        figures = (metrics["sites"][name][metric] for metric in task.metrics)
        rows.append(
            [as_text(name), site.role, *("-" if f is None else f"{f:.3f}" for f in figures)]
        )
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"""# A `{study.task}` model

**For research only. This is not a medical device, and must not guide a patient's care.**

Trained with wardround {version("wardround")} and its `{study.recipe}` recipe, at \
{len(study.training_sites)} sites. Of {study.federation.rounds} rounds, this is round \
{chosen.round}, which {why}.

{task.describe(study.options, plan, chosen.calibration)}

## Scores on test data

{table}

A dash means that the figure is undefined, or would rest on fewer than \
{study.privacy.min_patients} patients.
"""
