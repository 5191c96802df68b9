"""`compare` trusts a task's `reading_options`, so they must list all that its reader uses."""

from types import SimpleNamespace

import pytest

from wardround.core.progress import Silent
from wardround.core.registry import find_task
from wardround.tasks.classify import phantom as chests
from wardround.tasks.detect import phantom as ultrasound

WRITERS = {
    "classify": lambda folder: chests.write_site(folder, 6, 0, reports=True),
    "detect": lambda folder: ultrasound.write_site(folder, ultrasound.SCANNERS["north"], 3, 0),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_site_is_read_alike_with_the_reading_options_alone(name, tmp_path):
    WRITERS[name](tmp_path / "site")
    task = find_task(name)
    options, site = task.options(), task.site_options(data=tmp_path / "site")
    listed = SimpleNamespace(**{key: getattr(options, key) for key in task.reading_options})
    whole, narrow = (task.read_site(given, site, Silent()) for given in (options, listed))
    assert narrow.fingerprint == whole.fingerprint
