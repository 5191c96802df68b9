"""What `train` and `join` both add to a site: a page on which its operator reviews the test."""

from collections.abc import Sequence
from dataclasses import dataclass

from wardround.core.task import Json, Scores, Task
from wardround.federation.site.handler import SiteHost
from wardround.report.site_page import write_site_page


@dataclass(kw_only=True)
class HostWithPage(SiteHost):
    task: Task
    writes_pages = True

    def show_test(
        self, scores: Scores, patients: Sequence[str], calibration: Json, min_patients: int
    ) -> None:
        site = self.folder.name
        write_site_page(self.folder, site, self.task, scores, patients, calibration, min_patients)
