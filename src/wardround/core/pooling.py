"""Join several sites' cases into one site's, for the pooled arm of a comparison."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any


def pooled_cases(by_site: Iterable[Iterable[Any]]) -> list[Any]:
    """All but the test cases. Each is a dataclass with a `patient` and a `split`.

    Hospitals number their patients independently, so an id gains its site's number.
    """
    return [
        replace(case, patient=f"{number}/{case.patient}")
        for number, cases in enumerate(by_site)
        for case in cases
        if case.split != "test"
    ]
