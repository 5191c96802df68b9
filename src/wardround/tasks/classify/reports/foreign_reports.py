"""Whether a text in another language states a finding, as a multilingual encoder sees it.

Such an encoder puts a sentence near its English translation. So a text counts as a report if one of
its sentences lies nearer to these examples of findings than to those of anything else.
"""

from collections.abc import Container

from torch import Tensor
from torch.nn import functional as F

# Common words in foreign reports. An English-only vocabulary has none of them as a whole token.
_PROBES = ("keine", "izquierda", "esquerda", "droite", "zonder", "nessun")
_NEIGHBOURS = 2
_MARGIN = 0.05

_FINDINGS = [
    "The lungs are clear",
    "No acute cardiopulmonary abnormality",
    "Normal chest radiograph",
    "No significant abnormalities",
    "No pathological findings",
    "The heart is of normal size",
    "The heart is enlarged",
    "Cardiomegaly",
    "No pleural effusion or pneumothorax",
    "Small left pleural effusion",
    "Large right pneumothorax",
    "No pneumothorax",
    "Consolidation in the right lower lobe",
    "Infiltrate at the left lung base",
    "Pulmonary oedema",
    "Atelectasis at both bases",
    "A nodule in the upper lobe",
    "Signs of emphysema",
    "Rib fracture",
    "The costophrenic angles are free",
    "Interstitial pattern in both lungs",
    "Elongated aorta",
    "Degenerative changes of the spine",
    "The mediastinum is widened",
    "No signs of pneumonia",
]
_OTHERS = [
    "Report pending",
    "The report will follow",
    "No report is available",
    "Not yet reviewed by a radiologist",
    "See the previous report",
    "The findings have not been written yet",
    "Chest X-ray in two views",
    "Portable radiograph of the chest, lying down",
    "Compared with the earlier examination",
    "No change",
    "The examination was cancelled",
    "The image quality is too poor to assess",
    "Patient with cough and fever",
    "Chest pain and shortness of breath",
    "Clinical question: pneumonia",
    "Rule out pneumothorax",
    "Check before an operation",
    "Signed by the doctor",
    "Imported from elsewhere",
    "No data",
    "Test",
    "Lorem ipsum dolor sit amet",
    "Results were given by telephone",
    "See the archive",
]
EXAMPLES = [*_FINDINGS, *_OTHERS]


def is_multilingual(vocabulary: Container[str]) -> bool:
    return any(word in vocabulary for word in _PROBES)


def finding_margin(sentences: Tensor, examples: Tensor) -> Tensor:
    """Compare the vectors of a text's sentences and of EXAMPLES. Above 0, it states a finding."""
    centre = examples.mean(0)
    similarity = F.normalize(sentences - centre) @ F.normalize(examples - centre).T
    findings, others = (
        side.topk(_NEIGHBOURS).values.mean(1)
        for side in similarity.split([len(_FINDINGS), len(_OTHERS)], 1)
    )
    margin: Tensor = (findings - others).max() - _MARGIN
    return margin
