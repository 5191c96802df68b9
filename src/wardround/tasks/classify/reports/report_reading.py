"""Read what an English report says of each label, and whether it states any finding at all.

A text counts as a report only if it is recognised as stating something about the image. So no list
of placeholders is needed, and a text that is not understood counts as a missing report, never as a
normal one. Exports carry a copy of this file, so it may import only report_terms.
"""

import re
from collections.abc import Container, Iterable, Iterator, Sequence

from wardround.tasks.classify.reports import report_terms as terms

#: A stance is what a report says of a finding. POSSIBLE is hedged or unclear, and NAMED is only
#: asked about or part of the history. Neither leads to the answer "present" or "absent".
AFFIRMED, POSSIBLE, NAMED, UNMENTIONED, DENIED = 1.0, 0.5, 0.25, 0.0, -0.25
# Where a report has several stances on a finding, the first of these counts.
_PRECEDENCE = (AFFIRMED, POSSIBLE, DENIED, NAMED)

# Cues are looked for within this many characters of a finding. That also keeps long texts quick.
_REACH = 160
_MIN_SHARE_OF_KNOWN_WORDS = 0.6
# A long English report may hold a name or an abbreviation that looks like a foreign word.
_WORDS_PER_FOREIGN_WORD = 15


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b")


_HEADING = re.compile(rf"\b(?:({terms.OTHER_HEADINGS})|{terms.RESULT_HEADINGS})\s*(?::|-\s|\n)")
_SENTENCE = re.compile(r"(?:[^.;!?\n|]|(?<=\d)\.(?=\d))+\??")
# A line that starts in lower case continues the one before it.
_WRAPPED = re.compile(r"(?<=[a-z,])[ \t]?\r?\n(?=[a-z])")
# "No effusion, small left pneumothorax" is two statements. A list with "or" is one denial, and so
# is "the pneumonia and the effusion have resolved".
_NO_LIST = r"\b(?!.{0,80}\b(?:or|have (?:\w+ )?(?:resolved|cleared))\b)"
_CLAUSE_ENDS = (
    r"\b(?:but|however|although|though|except|apart from|other than|while|whereas)\b",
    r"\botherwise (?=no|neg)",
    rf"(?:,|\band\b) (?=(?:the|there|no|a|an|with){_NO_LIST})",
    rf"\b(?=with (?:an? )?(?:{terms.QUALIFIERS}|interval|complete)\b)",
    r"(?:(?<=persists)|(?<=remains)|(?<=resolved)|(?<=cleared)|(?<=normal)|(?<=clear))(?:,| and\b)",
    rf", (?=(?:{terms.QUALIFIERS}){_NO_LIST})",
    rf", (?=[^,]{{0,40}}\b(?:{terms.ABOUT_WORKFLOW})\b)",
)
_NEXT_CLAUSE = re.compile("|".join(_CLAUSE_ENDS))
_ASKED, _WORKFLOW = _words(terms.ASKED_BEFORE), _words(terms.ABOUT_WORKFLOW)
_DENIED_BEFORE = _words(terms.DENIED_BEFORE)
_DENIED_AFTER = re.compile(rf"\b(?:{terms.DENIED_AFTER})\b|^ ?(?:\(-\)|none\b|nil\b)")
_STILL_THERE, _NOT_RULED_OUT = _words(terms.STILL_THERE), _words(terms.NOT_RULED_OUT)
_SEEN_AFTER, _ENDS_DENIAL = _words(terms.SEEN_AFTER), _words(terms.ENDS_A_DENIAL)
_JUST_BEFORE = re.compile(rf"\b(?:{terms.ASKED_JUST_BEFORE}) (?:\w+ ){{0,2}}$")
_OF_EARLIER_IMAGE = re.compile(terms.OF_AN_EARLIER_IMAGE)
_POSSIBLE, _SUSPECTED = _words(terms.POSSIBLE), _words(terms.SUSPECTED)
_ANATOMY, _STATES = _words(terms.ANATOMY), _words(terms.STATES)
_ALL_NORMAL, _NOTHING_WRONG = re.compile(terms.ALL_NORMAL), re.compile(terms.NOTHING_WRONG)
_FINDINGS = _words(
    "|".join([terms.OTHER_FINDINGS, *(s for n, s in terms.SYNONYMS.items() if "devices" not in n)])
)
# The separator in a form's field, as in "Effusion: none".
_FIELD = re.compile(r" ?(?::|=|- ) ?")
_YES, _NO = (re.compile(rf"(?:{value})(?![\w/])") for value in (terms.FIELD_YES, terms.FIELD_NO))
_JARGON = _words(terms.JARGON)
_ENGLISH, _FOREIGN = (frozenset(t.split()) for t in (terms.ENGLISH_WORDS, terms.FOREIGN_WORDS))


def whole_words(tokens: Iterable[str]) -> set[str]:
    """Return a tokenizer's words in lower case, without the marks for the start of a word."""
    return {token.lstrip("\u0120\u2581").lower() for token in tokens}


class ReportReader:
    def __init__(self, labels: Sequence[str], vocabulary: Container[str]) -> None:
        """`vocabulary` has the whole words that the text encoder knows, in lower case."""
        names = [plain_words(label) for label in labels]
        self._is_normal = [bool(re.fullmatch(terms.NAMES_OF_NORMAL, name)) for name in names]
        self._wordings = [_words(_wording_of(name)) for name in names]
        self._vocabulary = vocabulary
        self._label_words = {word for name in names for word in name.split()}

    def states_a_finding(self, report: str) -> bool:
        """False for a placeholder, a question, a note on technique, or another language."""
        if not self.is_english(report):
            return False
        findings = [_FINDINGS, *self._wordings]
        return any(_states_something(clause, findings) for clause in _clauses(report))

    def is_english(self, report: str) -> bool:
        """Whether it is English. "Kein Pneumothorax" must not be read as its one English word."""
        words = [w for w in re.findall(r"[^\W\d_]+", report.lower()) if w.strip("x")]
        foreign = sum(word in _FOREIGN for word in words)
        long = [word for word in words if len(word) > 3 or not word.isascii()]
        known = sum(map(self._is_known, long))
        enough = known >= _MIN_SHARE_OF_KNOWN_WORDS * len(long) or not _ENGLISH.isdisjoint(words)
        return enough and foreign * _WORDS_PER_FOREIGN_WORD <= len(words)

    def stances(self, report: str) -> list[float]:
        """Return the stance on each label. "No Finding" is affirmed if no other label is."""
        clauses = list(_clauses(report))
        found = [{s for c in clauses for s in _stances(wording, c)} for wording in self._wordings]
        highest = [next((s for s in _PRECEDENCE if s in seen), UNMENTIONED) for seen in found]
        normal = AFFIRMED - max(UNMENTIONED, *highest)
        return [normal if n else stance for n, stance in zip(self._is_normal, highest, strict=True)]

    def _is_known(self, word: str) -> bool:
        if not word.isascii():
            return False
        listed = word in self._vocabulary or word in self._label_words
        return listed or any(p.fullmatch(word) for p in (_FINDINGS, _ANATOMY, _STATES, _JARGON))


def has_known_wordings(label: str) -> bool:
    """Whether the rules know all the usual ways in which a report states this label."""
    name, known = plain_words(label), "|".join([terms.NAMES_OF_NORMAL, *terms.SYNONYMS])
    return bool(re.fullmatch(known, name)) and not re.fullmatch(terms.DIAGNOSES, name)


def plain_words(label: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", label.lower()))


def _wording_of(name: str) -> str:
    if not name or re.fullmatch(terms.NAMES_OF_NORMAL, name):
        return "(?!)"  # it matches nothing
    literal = r"\W?".join(map(re.escape, name.split())) + "(?:e?s)?"
    return next((s for names, s in terms.SYNONYMS.items() if re.fullmatch(names, name)), literal)


def _clauses(report: str) -> Iterator[str]:
    """Yield the clauses in lower case, without questions and sections such as the indication."""
    text = _WRAPPED.sub(" ", report).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    first, *rest = _HEADING.split(text)
    sections = [("", first), *zip(rest[::2], rest[1::2], strict=True)]
    for number, (is_other, section) in enumerate(sections, 1):
        sentences = _SENTENCE.findall(re.sub(r"\? ?(?=[a-z])(?<!\w\? )", " query ", section))
        if is_other:  # with no heading after it, it is taken to be one sentence long
            sentences = sentences[1:] if number == len(sections) else []
        for sentence in (" ".join(s.split()) for s in sentences if not s.endswith("?")):
            yield from (c.lstrip(":").strip(" ,-*") for c in _NEXT_CLAUSE.split(sentence))


def _states_something(clause: str, findings: Sequence[re.Pattern[str]]) -> bool:
    if _WORKFLOW.search(clause):
        return False
    if any(stance != NAMED for wording in findings for stance in _stances(wording, clause)):
        return not _SUSPECTED.search(clause)
    if _ANATOMY.search(clause) and (state := _STATES.search(clause)):
        return not _ASKED.search(clause[: state.start()])
    return len(clause) < _REACH and (
        bool(_NOTHING_WRONG.search(clause))
        or any(_ALL_NORMAL.fullmatch(piece.strip()) for piece in clause.split(","))
    )


def _stances(wording: re.Pattern[str], clause: str) -> list[float]:
    return [_stance(clause, mention) for mention in wording.finditer(clause)]


def _stance(clause: str, mention: re.Match[str]) -> float:
    """Judge one mention. A denial must clearly be about it, since a missed finding costs most."""
    start, end = mention.span()
    lead, after = clause[max(0, start - _REACH) : start], clause[end : end + _REACH]
    if field := _FIELD.match(after):
        value = after[field.end() :]
        if _YES.match(value):
            return AFFIRMED
        if _NO.match(value) or _DENIED_AFTER.match(value):
            return DENIED
        return POSSIBLE if _POSSIBLE.match(value) else NAMED
    # Include the mention, since a denial may be inside it: "the heart is not enlarged".
    before = lead + mention[0]
    if _WORKFLOW.search(before + after):
        return NAMED
    if _NOT_RULED_OUT.search(before + after):
        return POSSIBLE
    if _ASKED.search(before) and not _SEEN_AFTER.search(after):
        return NAMED
    standing_before, standing_after = (_STILL_THERE.sub("", text) for text in (before, after))
    if denials := list(_DENIED_BEFORE.finditer(standing_before)):
        return POSSIBLE if _ENDS_DENIAL.search(standing_before, denials[-1].end()) else DENIED
    denial = _DENIED_AFTER.search(standing_after)
    if denial and not _OF_EARLIER_IMAGE.match(standing_after, denial.end()):
        between = standing_after[: denial.start()]
        unclear = re.search(r"\bwith\b|, \w+ \w+(?!.*\band\b)(?<!\band)\b", between)
        return POSSIBLE if unclear else DENIED
    if "normal" in mention[0]:  # "the heart is normal and the aorta enlarged"
        return DENIED
    if _JUST_BEFORE.search(lead) and not _SEEN_AFTER.search(after):
        return NAMED
    hedged = _POSSIBLE.search(before) or _SUSPECTED.search(before + after)
    return POSSIBLE if hedged else AFFIRMED
