"""When a study does not list the model's outputs, which of the sites' names become one."""

from wardround.core.study import Study
from wardround.core.task import Task


def unlisted_key(study: Study, task: Task) -> str | None:
    """The option that would list the outputs, if it is unset and several sites must agree."""
    key = task.outputs_key
    unset = key is not None and getattr(study.options, key) is None
    return key if unset and len(study.training_sites) > 1 else None


def is_stray(holders: int, training_sites: int) -> bool:
    """A name that most sites lack is a private column or another spelling, unless it is listed."""
    return 2 * holders <= training_sites


def how_to_agree(study: Study, key: str) -> str:
    return (
        f"To agree on the {key}, spell them alike at all sites, and list those to learn in the "
        f'study file: under [{study.task}], {key} = ["...", "..."]. Others are then not read.'
    )
