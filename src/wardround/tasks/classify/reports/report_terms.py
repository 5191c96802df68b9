"""The words with which English reports state findings, as regular expressions in lower case.

A language model chose them, and no radiologist has reviewed them. An export carries a copy of this
file, so it imports nothing.
"""

_HEART = r"(?:heart|cardiac|cardiopericardial|cardiomediastinal)"
_LARGE = r"(?:enlarged|enlargement|large|increased|big|prominent)"
_NODULE = r"nodules?|nodular (?:densit|opacit|shadow|lesion)\w*|coin lesions?"
_MASS = r"mass(?:es|like)?|tumou?rs?|neoplasms?|carcinoma|metasta\w+"
_OPACITY = r"opacit(?:y|ies)|opacifications?|infiltrat\w+|air ?-?space (?:disease|shadowing|change)s?|ground.?glass|haziness|shadowing"
_THICKENING = r"pleural(?: \w+)? (?:thickening|plaques?|scarring|calcifications?)|thicken\w+ (?:\w+ ){0,3}(?:pleura|fissure)s?|(?:apical|pleural) cap(?:ping|s)?|fibrothorax"

#: Maps a label's names to its wordings in reports. Any other label is searched for by its name.
SYNONYMS = {
    "cardiomegaly|enlarged heart": (
        rf"cardiomegaly|{_LARGE} (?:of )?(?:the )?{_HEART}|{_HEART}(?::? \w+){{0,6}}?:? {_LARGE}\b(?! (?:left|right|pleural|effusion|hiat))"
        r"|(?:increased|raised) (?:cardiothoracic ratio|ctr)|(?:cardiothoracic ratio|ctr)(?: \w+){0,2} (?:increased|raised)"
    ),
    "enlarged cardiomediastinum": (
        r"(?:widen\w+|enlarge\w+) (?:of )?(?:the )?(?:cardio)?mediastin\w+"
        r"|\w*mediastin\w+(?: \w+){0,4}? (?:widen\w+|enlarge\w+)"
    ),
    "lung opacity|opacity|infiltration|infiltrate": _OPACITY,
    "lung lesion|lesion": rf"{_NODULE}|{_MASS}|(?:lung|pulmonary|cavitary|cavitating|spiculated) lesions?",
    "nodule|lung nodule": _NODULE,
    "mass|lung mass": _MASS,
    "edema|oedema|pulmonary edema|pulmonary oedema": (
        r"(?<!tissue )(?<!wall )(?<!leg )o?edema|kerley|chf|congestive (?:heart |cardiac )?failure|(?:fluid|volume) overload"
    ),
    "consolidation": r"consolidat\w+|air bronchograms?",
    "pneumonia": r"\w*pneumonias?|pneumonitis|pneumonic|pna",
    "atelectasis": r"atelecta\w+|(?<!vertebral )collapsed?",
    "pneumothorax": r"\w*pneumothora(?:x|ces|xes)|ptx|pleural air",
    "pleural effusion|effusion": (
        r"(?<!pericardial )eff(?:usio)?ns?|pleural (?:fluid|collection)|fluid in the (?:\w+ )?(?:pleura|fissure)\w*|hydro\w*thorax|ha?emothorax|empyema"
    ),
    "pleural other|pleural thickening": _THICKENING,
    "fracture": r"fractur\w+",
    "emphysema": r"(?<!subcutaneous )emphysema\w*|copd|bullae?",
    "fibrosis": r"fibros[ie]s|fibrotic",
    "hernia": r"hernias?",
    "tuberculosis|tb": r"tubercul\w+|tb",
    "covid|covid ?19": r"covid(?:.?19)?|sars.cov.2|coronavirus",
    "support devices": r"tubes?|catheters?|pacemakers?|picc|drains?|stents?|defibrillators?|central lines?",
}
NAMES_OF_NORMAL = "no findings?|normal|healthy"
#: Labels that a report seldom names, and that must be judged from the signs that it describes.
DIAGNOSES = "tuberculosis|tb|covid|covid ?19"

#: Findings that make a text count as a report, even if the study has no label for them.
OTHER_FINDINGS = (
    r"(?:lung|pulmonary|interstitial|granulomatous) disease|lesions?|(?<!bone )densit(?:y|ies)|granulomas?|calcifi\w+|scarring|congestion"
    r"|thickening|blunt\w+|hyper(?:inflat|expan|lucen)\w+|lucenc\w+|cavitation|narrowing|erosions?|osteophyt\w+|dislocation"
    r"|degenerative|deformity|tortuous|\w+(?:ectasis|denopathy|megaly|sclerosis|oliosis|ylosis)"
)
#: Notes on the workflow speak of "abnormalities" and "findings" too, so these count only if denied.
NOTHING_WRONG = (
    r"\b(?:no|without|negative for) (?:[\w/-]+ ){0,6}?(?:abnormalit(?:y|ies)|disease|process|pathology)\b"
    r"|\b(?:no|without) (?:\w+ ){0,3}(?:acute|active|significant|focal|new|abnormal)(?: \w+){0,3} findings?\b"
)
#: Words of size, side and course. Before a finding, they begin a statement of their own.
QUALIFIERS = r"new|small|tiny|trace|mild|moderate|large|massive|severe|tension|left|right|bilateral|stable|persist\w*|residual"
ANATOMY = (
    r"lungs?|lobes?|pulmonary|cardiopulmonary|heart|cardi\w+|\w*mediastin\w+|pleurae?|pleural|hil(?:a|ar|um)"
    r"|\w*diaphragms?|costophrenic|angles?|apices|bones?|bony|osseous|ribs?|spine|joints?|trachea|aort\w+|\w*vascul\w+"
)
#: What is said of a part of the body when it has been looked at. "Unchanged" says nothing alone.
STATES = (
    r"normal(?:ly)?|clear|unremarkable|intact|sharp|wnl|well.(?:expanded|aerated|inflated)|enlarged"
    r"|widened|elevated|flattened|prominent|obscured|abnormal"
)
#: A whole phrase that calls the image normal.
ALL_NORMAL = (
    r"(?:(?:this is|it is|essentially|otherwise|grossly|entirely|an?|the) )*"
    r"(?:(?:normal|unremarkable|negative|clear)(?: (?:chest|x.?rays?|cxr|radiographs?|film|study|exam\w*|appearances?|findings?|pa|ap|and|lateral|portable|views?|of|the|for age))*"
    r"|(?:chest|x.?ray|cxr|radiograph|film|study|exam\w*|appearances?|findings):?(?: (?!quality|priority|status)\w+){0,4}? (?:normal|unremarkable|negative|clear|wnl|nad)(?: limits)?(?: for age)?"
    r"|within normal limits|nad|wnl|no findings?|nil (?:acute|abnormal|focal|significant)\b.*)"
)

# Sections that say why and how an image was made, and not what it shows.
OTHER_HEADINGS = (
    r"indications?|history|hx|pmh|disclaimer|clinical(?: \w+)?|reason(?: for \w+)?|question|query|request|referral|symptoms"
    r"|(?:admitting|provisional|working|referring) diagnosis|technique|protocol|procedure|comparisons?|order(?: \w+)?"
)
RESULT_HEADINGS = r"findings?|impressions?|conclusions?|opinion|report|results?|interpretation|summary|comment|observations?"

#: Before a finding: it is asked about or part of the history, and neither affirmed nor denied.
ASKED_BEFORE = (
    r"(?:eval|assess|check|look|screen|monitor|sensitiv|watch|risk|work.?up|treat)\w* (?:\w+ )?(?:for|of)|evaluate|assess"
    r"|enrol\w+|triage|[a-z]\d\d\.\d+|\d\d ?[mf]|rule.out|r/o|(?:to|please|^) ?exclude|history|hx|h/o|known|follow(?:ed)?.?up|f/u|query|if|whether|should|to (?:ensure|confirm|document)"
    r"|presents? with|presenting|admitted|referred|status.post|s/p|(?:patient|pt|male|female|man|woman|old|yo) (?:with|has)"
)
#: The same, but only within two words of the finding.
ASKED_JUST_BEFORE = r"(?<!suspicious )(?<!concerning )(?<!worrisome )(?<!positive )(?<!evidence )(?<!except )for|previous|prior|after(?: the)?"
#: After a finding from the history: it was also looked for in this image.
SEEN_AFTER = r"(?:is|are|has|have|appears?|remains?) (?:\w+ )?(?:stable|unchanged|larger|smaller|increased|decreased|grown|again seen|resolved)"
#: Anywhere in a clause: the clause is about the workflow, and not about the image.
ABOUT_WORKFLOW = (
    r"pending|await\w*|requested|ordered|scheduled|booked|protocol|screening|swab|pcr|participant|hospital|pathway|clinic|dictated|entered|template"
    r"|(?:not|no \w+) (?:yet|available|recorded|provided)|will be|does not exclude|to follow|(?:cannot|can't|could not|unable to|not) (?:be )?(?:\w+ly )?(?:assess|evaluat|comment|interpret)\w*"
)
DENIED_BEFORE = (
    r"no|not|without|nor|neither|nil|never|negative for|free of|clear of|absen\w+|resolved"
    r"|(?:resolution|clearing|clearance|disappearance|evacuation|removal) of"
)
#: Between a denial and a finding: the denial may be about something else.
ENDS_A_DENIAL = (
    r"there|despite|following|after|since|from|due|causing|reveal\w*|show\w*|leaving|now"
    r"|(?<!consistent )(?<!compatible )(?<!keeping )with|and (?:an? )?(?:large|small|moderate|new)|(?<=, )\w+ (?:left|right)"
)
#: After a denial, as in "not seen on the prior study": the finding is new.
OF_AN_EARLIER_IMAGE = (
    r" (?:(?:on|in|at) (?:the )?(?:prior|previous|earlier|last|old)|previously|before)"
)
#: The values of a form's field, as in "Effusion: none". Any other value says nothing.
FIELD_YES = rf"yes|y|1|true|present|positive|seen|unchanged|(?:in|de)creased|improv\w+|wors\w+|no (?:\w+ )?change|{QUALIFIERS}"
FIELD_NO = r"no|none|nil|neg\w*|n|0|false"
DENIED_AFTER = (
    r"resolved|cleared|disappeared|gone|absent|negative|unlikely|excluded|ruled out|removed|evacuated|re.?absorbed|resorbed"
    r"|(?:no longer|not|cannot be)(?: \w+)? (?:seen|vis\w+|present|evident|identified|apparent|demonstrated|appreci\w+|detect\w+|noted|observed|discern\w+)"
    r"|(?:complete|full|interval) resolution"
)
#: These phrases contain a word of denial, but the finding is still present.
STILL_THERE = (
    r"(?:no|without|not) (?:\w+ ){0,2}(?:chang|increas|decreas|improv|worsen|progress)\w*"
    r"|(?:not|almost|nearly|near|partial\w*|partly|incomplete\w*|largely|mostly|some|slight\w*)[ -](?:\w+ ){0,2}(?:resol|clear)\w+"
)
NOT_RULED_OUT = (
    r"(?:cannot|can't|can not|not|difficult to|unable to)(?: \w+){0,2} (?:excluded?|ruled? out)"
)
POSSIBLE = r"possibl\w+|may|might|could|versus|vs|borderline|equivocal|questionable|suspicious|differential"
#: Referrers write these as often as radiologists do, so alone they do not make a text a report.
SUSPECTED = r"suspect\w*|suspicion|concern\w*|question"

#: English words of radiology that an encoder's vocabulary lacks.
JARGON = (
    r"(?:bi|uni|multi|sub|retro|peri|para|supra|infra|inter|intra|hemi|hyper|hypo|post|non|re|un)\w+(?:al|ar|ac|ic|ed|ion)"
    r"|\w+(?:ing|ly|ous|ness|ied|ated|ular)|basal|basilar|apical|lobar|segmental|lingula|patchy|streaky|hazy|discoid"
    r"|interstitial|alveolar|parenchyma\w*|radiograph\w*|fissures?|cxr|ards|pulm|bilat"
)
#: Common English words that no other language shares.
ENGLISH_WORDS = "the with without there and are has been which this seen left right"
#: Common words of other languages in Latin letters. Some are in an English encoder's vocabulary.
FOREIGN_WORDS = (
    "kein keine keinen ohne und mit der die das ist nicht bei rechts links nachweis "
    "pas de du des le la les et sans avec une aucun aucune droit droite gauche est "
    "sin con del el los las y se hay derecho izquierdo derecha izquierda "
    "sem com da dos em ha direita esquerda nao "
    "di della senza il nella destra sinistra destro sinistro nessun "
    "geen van het een en zonder niet "
    "ingen inga intet ikke och og med uten uden utan ei ja "
    "bez brak nie jest cech ve yok sag sol nincs nem fara tidak ada dan"
)
