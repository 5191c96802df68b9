"""Read the sites once for all variants of a study that read them alike, and for all seeds."""

from collections.abc import Mapping

from wardround.core.progress import Silent
from wardround.core.study import Study
from wardround.core.task import SiteData, Task
from wardround.workflows.data_checks.read_sites import read_sites


class Readings:
    def __init__(self, task: Task, study: Study, data: Mapping[str, SiteData]) -> None:
        """Begin with the `data` that was read for the `study` itself."""
        self._task = task
        self._made = [(self._way_of(study), data)]

    def of(self, variant: Study) -> Mapping[str, SiteData]:
        way = self._way_of(variant)
        for known, data in self._made:
            if known == way:
                return data
        data = read_sites(variant, self._task, Silent())
        self._made.append((way, data))
        return data

    def _way_of(self, study: Study) -> object:
        keys = self._task.reading_options
        return study.options if keys is None else [getattr(study.options, key) for key in keys]
