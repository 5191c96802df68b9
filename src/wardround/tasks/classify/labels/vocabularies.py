"""Which terms of NIH, Open-i and PadChest count as each of CheXpert's 14 findings.

A language model made these choices from the sets' own terms. No radiologist has reviewed them.
"""

from collections.abc import Mapping

#: For each finding, its terms with a bar between them. A finding that a set lacks is left out.
Vocabulary = Mapping[str, str]

CHEXPERT_FINDINGS = (
    "No Finding",
    "Enlarged Cardiomediastinum",
    "Cardiomegaly",
    "Lung Opacity",
    "Lung Lesion",
    "Edema",
    "Consolidation",
    "Pneumonia",
    "Atelectasis",
    "Pneumothorax",
    "Pleural Effusion",
    "Pleural Other",
    "Fracture",
    "Support Devices",
)

NIH_FINDINGS = (
    "No Finding",
    "Atelectasis",
    "Cardiomegaly",
    "Consolidation",
    "Edema",
    "Effusion",
    "Emphysema",
    "Fibrosis",
    "Hernia",
    "Infiltration",
    "Mass",
    "Nodule",
    "Pleural_Thickening",
    "Pneumonia",
    "Pneumothorax",
)

NIH: Vocabulary = {name: name for name in NIH_FINDINGS} | {
    "Lung Opacity": "Infiltration",
    "Lung Lesion": "Mass|Nodule",
    "Pleural Effusion": "Effusion",
    "Pleural Other": "Pleural_Thickening",
}

# A term is a MeSH heading, alone or with one of its qualifiers.
OPEN_I: Vocabulary = {
    "No Finding": "normal",
    "Enlarged Cardiomediastinum": "Mediastinum/prominent",
    "Cardiomegaly": "Cardiomegaly|Cardiac Shadow/enlarged",
    "Lung Opacity": "Opacity|Airspace Disease|Infiltrate",
    "Lung Lesion": "Nodule|Mass",
    "Edema": "Pulmonary Edema",
    "Consolidation": "Consolidation",
    "Pneumonia": "Pneumonia",
    "Atelectasis": "Pulmonary Atelectasis",
    "Pneumothorax": "Pneumothorax|Hydropneumothorax|Hemopneumothorax",
    "Pleural Effusion": "Pleural Effusion|Hydropneumothorax",
    "Pleural Other": "Thickening/pleura",
    "Fracture": "Fractures, Bone",
    "Support Devices": (
        "Catheters, Indwelling|Tube, Inserted|Implanted Medical Device|Medical Device|Stents"
    ),
}

PADCHEST: Vocabulary = {
    "No Finding": "normal",
    "Enlarged Cardiomediastinum": "mediastinal enlargement|superior mediastinal enlargement",
    "Cardiomegaly": "cardiomegaly",
    "Lung Opacity": (
        "infiltrates|alveolar pattern|interstitial pattern|reticular interstitial pattern|"
        "reticulonodular interstitial pattern|ground glass pattern|miliary opacities|"
        "increased density"
    ),
    "Lung Lesion": "nodule|multiple nodules|pulmonary mass|lung metastasis|cavitation",
    "Edema": "pulmonary edema",
    "Consolidation": "consolidation|air bronchogram",
    "Pneumonia": "pneumonia|atypical pneumonia",
    "Atelectasis": (
        "atelectasis|atelectasis basal|laminar atelectasis|lobar atelectasis|"
        "segmental atelectasis|round atelectasis|total atelectasis"
    ),
    "Pneumothorax": "pneumothorax|hydropneumothorax",
    "Pleural Effusion": (
        "pleural effusion|loculated pleural effusion|loculated fissural effusion|"
        "hydropneumothorax|empyema"
    ),
    "Pleural Other": (
        "pleural thickening|apical pleural thickening|calcified pleural thickening|"
        "pleural plaques|calcified pleural plaques|pleural mass"
    ),
    "Fracture": (
        "fracture|rib fracture|callus rib fracture|clavicle fracture|humeral fracture|"
        "vertebral fracture"
    ),
    "Support Devices": (
        "NSG tube|endotracheal tube|tracheostomy tube|chest drain tube|catheter|"
        "central venous catheter|central venous catheter via jugular vein|"
        "central venous catheter via subclavian vein|central venous catheter via umbilical vein|"
        "reservoir central venous catheter|pacemaker|single chamber device|dual chamber device|"
        "dai|electrical device|artificial heart valve|artificial mitral heart valve|"
        "artificial aortic heart valve"
    ),
}
