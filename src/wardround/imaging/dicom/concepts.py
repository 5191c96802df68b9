"""Codes for a model's classes: SNOMED CT's for a known structure, and else a private one."""

import hashlib
import re
from functools import cache

from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from wardround.imaging.dicom.writing import item, long_string

# Schemes that begin with 99 are private.
PRIVATE_SCHEME = "99WARDROUND"
# The standard's context groups of anatomy (PS3.16): general, brain, and fetal.
_ANATOMY = (7192, 4030, 7140, 12020, 12022)
_SYNONYMS = {
    "cavumseptipellucidi": "cavumofseptumpellucidum",
    "cavumseptumpellucidum": "cavumofseptumpellucidum",
    "csp": "cavumofseptumpellucidum",
    "headcircumference": "head",
    "abdominalcircumference": "abdomen",
    "thyroidgland": "thyroid",
}
# The groups give these the heart's or the whole body's code, but a brain has them too.
_AMBIGUOUS = ("atrium", "ventricle", "leftventricle", "rightventricle", "body", "trunk")


def private_code(label: str) -> Code:
    """Make a code from a name. Its value has the 16 characters that the standard allows."""
    return Code(hashlib.sha256(label.encode()).hexdigest()[:16], PRIVATE_SCHEME, long_string(label))


def anatomy_code(label: str) -> Code | None:
    """Return the standard code if the whole name is a structure's, as in `fetal_head`."""
    name = re.sub(r"^fo?etal", "", _plain(label))
    return None if name in _AMBIGUOUS else _anatomy().get(_SYNONYMS.get(name, name))


def declare_private_scheme(content: Dataset) -> None:
    """Say whose the private codes are, as the standard asks of a file that may hold some."""
    name = "wardround's quantities, and the names of a model's classes"
    scheme = item(CodingSchemeDesignator=PRIVATE_SCHEME, CodingSchemeName=name)
    content.CodingSchemeIdentificationSequence = [scheme]


@cache
def _anatomy() -> dict[str, Code]:
    groups = (getattr(codes, f"cid{number}").concepts for number in _ANATOMY)
    return {_plain(keyword): code for group in groups for keyword, code in group.items()}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
