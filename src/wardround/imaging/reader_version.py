"""The option that lets a model read images as it did when it was trained."""

from collections.abc import Mapping

from pydantic import Field

from wardround.core.study import Section
from wardround.core.task import Json
from wardround.imaging.formats.recording import FIRST_READER, LATEST_READER


class ImageOptions(Section):
    """The options of a task that reads images and clips."""

    #: The default is for a model or run that was stored without this key.
    reader_version: int = Field(FIRST_READER, ge=FIRST_READER, le=LATEST_READER)


def with_latest_reader(task: str, recipes: Mapping[str, Json]) -> dict[str, Json]:
    return {
        name: recipe | {task: recipe.get(task, {}) | {"reader_version": LATEST_READER}}
        for name, recipe in recipes.items()
    }
