"""Choose the model's outputs from the sites' class names, when the study does not list them."""

from wardround.core.study import Study
from wardround.core.task import Task


def unlisted_key(study: Study, task: Task) -> str | None:
    """Return the option that lists the outputs, if it is unset and several sites train."""
    key = task.outputs_key
    unset = key is not None and getattr(study.options, key) is None
    return key if unset and len(study.training_sites) > 1 else None


def is_stray(holders: int, training_sites: int) -> bool:
    """Whether at most half of the sites have a name, which suggests a local column or spelling."""
    return 2 * holders <= training_sites


def how_to_agree(study: Study, key: str) -> str:
    return (
        f"To agree on the {key}, spell them alike at all sites, and list those to learn in the "
        f'study file: under [{study.task}], {key} = ["...", "..."]. Others are then not read.'
    )
