"""What an English report says of each label, and whether it states any finding at all.

Text counts as a report only if it is recognised as stating something about the image. So no list
of placeholders is needed, and a wording that is not understood is a missing report and never a
normal one. An export carries a copy of this file, so it imports only its neighbour.
"""

import re
from collections.abc import Container, Iterable, Iterator, Sequence

from wardround.tasks.classify.reports import report_terms as terms

AFFIRMED, POSSIBLE, UNMENTIONED, DENIED = 1.0, 0.5, 0.0, -0.25

# A cue is looked for this many characters from a finding, which also keeps long texts quick.
_REACH = 160
_LEAST_SHARE_OF_KNOWN_WORDS = 0.6
# A long English report may hold a name or an abbreviation that looks like a foreign word.
_WORDS_FOR_A_FOREIGN_ONE = 15


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b")


_HEADING = re.compile(rf"\b(?:({terms.OTHER_HEADINGS})|{terms.RESULT_HEADINGS})\s*(?::|-\s|\n)")
_SENTENCE = re.compile(r"(?:[^.;!?\n|]|(?<=\d)\.(?=\d))+\??")
# A new line in lower case is a wrapped one.
_WRAPPED = re.compile(r"(?<=[a-z,])[ \t]?\r?\n(?=[a-z])")
# "No effusion, small left pneumothorax" is two statements. A list with "or" is one denial, and so
# is "the pneumonia and the effusion have resolved".
_NO_LIST = r"\b(?!.{0,80}\b(?:or|have (?:\w+ )?(?:resolved|cleared))\b)"
_CLAUSE_ENDS = (
    r"\b(?:but|however|although|though|except|apart from|other than|while|whereas)\b",
    r"\botherwise (?=no|neg)",
    rf"(?:,|\band\b) (?=(?:the|there|no|a|an|with){_NO_LIST})",
    r"\b(?=with (?:an? )?(?:new|persist|residual|small|mild|stable|interval|complete))",
    r"(?:(?<=persists)|(?<=remains)|(?<=resolved)|(?<=cleared)|(?<=normal)|(?<=clear))(?:,| and\b)",
    rf", (?=(?:new|small|mild|moderate|left|right|bilateral|stable|persistent){_NO_LIST})",
)
_NEXT_CLAUSE = re.compile("|".join(_CLAUSE_ENDS))
_ASKED, _WORKFLOW = _words(terms.ASKED_BEFORE), _words(terms.ABOUT_WORKFLOW)
_DENIED_BEFORE, _DENIED_AFTER = _words(terms.DENIED_BEFORE), _words(terms.DENIED_AFTER)
_STILL_THERE, _NOT_RULED_OUT = _words(terms.STILL_THERE), _words(terms.NOT_RULED_OUT)
_SEEN_AFTER = _words(terms.SEEN_AFTER)
_POSSIBLE, _SUSPECTED = _words(terms.POSSIBLE), _words(terms.SUSPECTED)
_ANATOMY, _STATES = _words(terms.ANATOMY), _words(terms.STATES)
_ALL_NORMAL = re.compile(terms.ALL_NORMAL)
_FINDINGS = _words(
    "|".join([terms.OTHER_FINDINGS, *(s for n, s in terms.SYNONYMS.items() if "devices" not in n)])
)
# As in a form: "Effusion: none".
_FIELD = re.compile(r" ?(?::|=|- ) ?(?:(no|none|nil|absent|neg\w*|n|0)\b(?!/)|(\w+\b(?!:|/))?)")
_JARGON = _words(terms.JARGON)
_ENGLISH, _FOREIGN = (frozenset(t.split()) for t in (terms.ENGLISH_WORDS, terms.FOREIGN_WORDS))


def whole_words(tokens: Iterable[str]) -> set[str]:
    """From a tokenizer's vocabulary, without the marks that some put before a word."""
    return {token.lstrip("\u0120\u2581").lower() for token in tokens}


class ReportReader:
    def __init__(self, labels: Sequence[str], vocabulary: Container[str]) -> None:
        """`vocabulary` has the whole words that the text encoder knows, in lower case."""
        names = [_plain(label) for label in labels]
        self._is_normal = [bool(re.fullmatch(terms.NAMES_OF_NORMAL, name)) for name in names]
        self._wordings = [_words(_wording_of(name)) for name in names]
        self._vocabulary = vocabulary
        self._own_words = {word for name in names for word in name.split()}

    def states_a_finding(self, report: str) -> bool:
        """False for a placeholder, a question, a note on technique, or another language."""
        if not self.is_english(report):
            return False
        return any(
            _states_something(clause, [_FINDINGS, *self._wordings]) for clause in _clauses(report)
        )

    def is_english(self, report: str) -> bool:
        """A report such as "Kein Pneumothorax" must not be read as its one English word."""
        words = [w for w in re.findall(r"[^\W\d_]+", report.lower()) if w.strip("x")]
        foreign = sum(word in _FOREIGN for word in words)
        long = [word for word in words if len(word) > 3 or not word.isascii()]
        known = sum(map(self._is_known, long))
        enough = known >= _LEAST_SHARE_OF_KNOWN_WORDS * len(long) or not _ENGLISH.isdisjoint(words)
        return enough and foreign * _WORDS_FOR_A_FOREIGN_ONE <= len(words)

    def stances(self, report: str) -> list[float]:
        """For each label, from DENIED to AFFIRMED. "No Finding" is affirmed if no other is."""
        clauses = list(_clauses(report))
        highest = [
            max((s for clause in clauses for s in _stances(wording, clause)), default=UNMENTIONED)
            for wording in self._wordings
        ]
        normal = AFFIRMED - max(UNMENTIONED, *highest)
        return [normal if n else own for n, own in zip(self._is_normal, highest, strict=True)]

    def _is_known(self, word: str) -> bool:
        if not word.isascii():
            return False
        listed = word in self._vocabulary or word in self._own_words
        return listed or any(p.fullmatch(word) for p in (_FINDINGS, _ANATOMY, _STATES, _JARGON))


def has_known_wordings(label: str) -> bool:
    """Whether the rules know all the usual ways in which a report states this label."""
    name, known = _plain(label), "|".join([terms.NAMES_OF_NORMAL, *terms.SYNONYMS])
    return bool(re.fullmatch(known, name)) and not re.fullmatch(terms.DIAGNOSES, name)


def _plain(label: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", label.lower()))


def _wording_of(name: str) -> str:
    if not name or re.fullmatch(terms.NAMES_OF_NORMAL, name):
        return "(?!)"  # it matches nothing
    own = r"\W?".join(map(re.escape, name.split())) + "(?:e?s)?"
    return next((s for names, s in terms.SYNONYMS.items() if re.fullmatch(names, name)), own)


def _clauses(report: str) -> Iterator[str]:
    """In lower case, without questions and without sections such as the indication."""
    text = _WRAPPED.sub(" ", report).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    first, *rest = _HEADING.split(text)
    sections = [("", first), *zip(rest[::2], rest[1::2], strict=True)]
    for number, (is_other, section) in enumerate(sections, 1):
        sentences = _SENTENCE.findall(re.sub(r"\? ?(?=[a-z])(?<!\w\? )", " query ", section))
        if is_other:  # with no heading after it, it is taken to be one sentence long
            sentences = sentences[1:] if number == len(sections) else []
        for sentence in (" ".join(s.split()) for s in sentences if not s.endswith("?")):
            clauses = _NEXT_CLAUSE.split(sentence)
            yield from (c.lstrip(":").strip(" ,-*") for c in clauses if not _WORKFLOW.search(c))


def _states_something(clause: str, findings: Sequence[re.Pattern[str]]) -> bool:
    if any(_stances(wording, clause) for wording in findings):
        return not _SUSPECTED.search(clause)
    if _ANATOMY.search(clause) and (state := _STATES.search(clause)):
        return not _ASKED.search(clause[: state.start()])
    return len(clause) < _REACH and any(
        _ALL_NORMAL.fullmatch(p.strip()) for p in re.split("[:,]", clause)
    )


def _stances(wording: re.Pattern[str], clause: str) -> list[float]:
    found = (_stance(clause, mention) for mention in wording.finditer(clause))
    return [stance for stance in found if stance is not None]


def _stance(clause: str, mention: re.Match[str]) -> float | None:
    """None if the clause only asks about the finding, or remembers it."""
    start, end = mention.span()
    # The mention's own words count as before it, for "the heart is not enlarged".
    before, after = clause[max(0, start - _REACH) : end], clause[end : end + _REACH]
    if field := _FIELD.match(after):
        if field[1] or not field[2]:
            return DENIED if field[1] else None
        before = mention[0]
    if _NOT_RULED_OUT.search(before + after):
        return POSSIBLE
    if _ASKED.search(before) and not _SEEN_AFTER.search(after):
        return None
    before, after = (_STILL_THERE.sub("", text) for text in (before, after))
    if _DENIED_BEFORE.search(before) or _DENIED_AFTER.search(after):
        return DENIED
    if "normal" in mention[0]:  # "the heart is normal and the aorta enlarged"
        return DENIED
    hedged = _POSSIBLE.search(before) or _SUSPECTED.search(before + after)
    return POSSIBLE if hedged else AFFIRMED
