"""A patient's name within a site, which knows whether it is a real id or only a guess."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, Self

#: What a patient is known by. For DICOM without a Patient ID, it is the "name" and birth date or,
#: failing that, the "examination". "file" is a guess from the file alone.
Basis = Literal["id", "name", "examination", "file"]

# What spreadsheets, databases, statistics programs and anonymisers write for a missing value.
_PLACEHOLDER = re.compile(
    r"|na|nan|nat|nd|ka|nil|null|none|void|blank|empty|missing|undefined|unavailable|tbd|x{2,}"
    r"|unk|unknown|unbekannt|inconnu|desconocido|sconosciuto|noid|noname|nopatientid"
    r"|not(available|applicable|found|given|known|provided|recorded|specified)|unspecified"
    r"|no(data|value)|idmissing|missingid|0{6,}"
    r"|anon|anonym(e|ous|i[sz]ed)?|deid|deidentified|redacted|removed"
)
# Such as #N/A, #REF! and #DIV/0!, in any of a spreadsheet's languages. #17 is an id.
_SPREADSHEET_ERROR = re.compile(r"#\D*(/0!)?|err:\d+")


class Patient(str):
    """It is text, so that its `basis` goes wherever a task passes the patient on."""

    __slots__ = ("basis",)
    basis: Basis

    def __new__(cls, name: str, basis: Basis = "id") -> Self:
        patient = super().__new__(cls, name)
        patient.basis = basis
        return patient


def basis_of(patient: str) -> Basis:
    """Plain text is taken as an id."""
    return patient.basis if isinstance(patient, Patient) else "id"


def is_guessed(patient: str) -> bool:
    return basis_of(patient) != "id"


def count_patients(patients: Iterable[str]) -> int:
    """For `min_patients`. Examinations that name nobody may be one person's, so count as one."""
    return len({"" if basis_of(patient) == "examination" else patient for patient in patients})


def as_fingerprinted(patient: str) -> str:
    """The patient's part in a fingerprint. Stored runs hold those, so this must never change."""
    return f"{patient} (no id)" if basis_of(patient) == "file" else patient


def real_id(written: str) -> str:
    """Empty if what is written only stands for a missing id, as `NA` does."""
    text = written.strip().casefold()
    words = re.findall(r"[^\W_]+", text)
    missing = (
        _PLACEHOLDER.fullmatch("".join(words))
        or all(map(_PLACEHOLDER.fullmatch, words))
        or _SPREADSHEET_ERROR.fullmatch(text)
        or text in ("-1", "-1.0", "-99", "-999", "-9999", "\\n")
    )
    return "" if missing else written.strip()


def first_of_group(keys: Sequence[Iterable[Hashable]]) -> list[int]:
    """For each item, the first of its group. Items that share a key are in one group."""
    earlier = list(range(len(keys)))
    holders: dict[Hashable, int] = {}

    def first(item: int) -> int:
        while earlier[item] != item:
            earlier[item] = earlier[earlier[item]]
            item = earlier[item]
        return item

    for item, own in enumerate(keys):
        for key in own:
            low, high = sorted((first(item), first(holders.setdefault(key, item))))
            earlier[high] = low
    return [first(item) for item in range(len(keys))]
