"""Which kinds of condition a sentence asks for, and in which degrees."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ulda.simulation.scene.vocabulary import (
    CLAUSE_BREAKS,
    DAYLIGHT,
    DEGREE_WORDS,
    HEAVY,
    KINDS,
    LIGHT,
    NEGATIONS,
    NON_CONDITIONS,
    TERMS,
    Term,
)

MIN_MATCH = 0.5
ANCHORS: dict[str, str | None] = {
    **{text: name for name, kind in KINDS.items() for text in kind.examples.split("; ")},
    **dict.fromkeys(NON_CONDITIONS.split("; ")),
}
"""The sentences that `classify_embedding` compares with, and their kinds."""
_LOGIT_SCALE = 20
_PATTERNS = [(re.compile(rf"(?:{term.pattern})\b"), term) for term in TERMS]
_NEGATED = re.compile(rf"\b({NEGATIONS})( (?!({CLAUSE_BREAKS})\b)\w+){{0,4}} $")
_INTENSIFIERS = r"(very |extremely |really |quite |fairly )?"


@dataclass(frozen=True)
class Interpretation:
    degrees: dict[str, int] = field(default_factory=dict)
    """The kinds to combine, each with `LIGHT`, `HEAVY` or 0."""
    shown: frozenset[str] = frozenset()
    """Parameters that should be high."""
    hidden: frozenset[str] = frozenset()
    """Parameters that are set to 0."""
    match: float = 1.0
    """1 for a sentence that names its kinds; otherwise the probability of the likeliest kind."""

    def describe(self) -> str:
        prefixes = {LIGHT: "light ", 0: "", HEAVY: "heavy "}
        return " + ".join(prefixes[degree] + kind for kind, degree in self.degrees.items())


class _Mention(NamedTuple):
    term: Term
    degree: int
    is_negated: bool


def _find_mentions(sentence: str) -> Iterator[_Mention]:
    """From left to right, the longest term at each word. No term spans a punctuation mark."""
    for clause in re.split(r"[,;:.!?()]", sentence.lower()):
        text, position = " ".join(re.findall(r"[^\W_]+", clause)), 0
        for word in re.finditer(r"\w+", text):
            if (start := word.start()) < position:
                continue
            ends = [(m.end(), term) for p, term in _PATTERNS if (m := p.match(text, start))]
            if ends:
                end, term = max(ends, key=lambda pair: pair[0])
                degree = _find_degree(text[position:start], text[start:end], text[end:])
                is_negated = _NEGATED.search(text[:start]) or re.match(r" free\b", text[end:])
                yield _Mention(term, degree or term.degree, bool(is_negated))
                position = end


def _find_degree(before: str, inside: str, after: str) -> int:
    """As in 'thick grey fog', 'a bit of rain', 'a wall of thick dust' and 'the fog is thin'."""
    for degree, words in DEGREE_WORDS.items():
        adjective = rf"(?<!street )(?<!traffic )\b(?!light (of|is))({words})"
        filler = rf"( (?!({CLAUSE_BREAKS}|traffic)\b)\w+){{0,2}}"
        if (
            re.search(rf"({adjective}){filler} $", before)
            or re.search(rf"\b(?!light)({words}) \w", inside)
            or re.match(
                rf"( \w+ing)?( (is|was|so))? {_INTENSIFIERS}({words})($| (that|you|and))", after
            )
        ):
            return degree
    return 0


def _resolve_kinds(mentions: Sequence[_Mention]) -> dict[str, int]:
    def get_group(kind: str) -> str:
        return "light" if kind == DAYLIGHT else KINDS[kind].group

    named = [(m.term.kind, m) for m in mentions if m.term.kind]
    strong_kinds = {kind for kind, mention in named if not mention.term.is_weak}
    degrees: dict[str, int] = {}
    for kind, mention in named:
        rivals = {k for k in strong_kinds if get_group(k) == get_group(kind)}
        if kind == "overcast":
            rivals.discard(DAYLIGHT)
        elif get_group(kind) == "air":  # of weak terms the first holds, as in 'a winter storm'
            rivals |= {k for k in degrees if get_group(k) == "air"}
        if kind in strong_kinds or kind in degrees or not rivals:
            degrees[kind] = degrees.get(kind) or mention.degree
    if degrees.pop(DAYLIGHT, None) is not None and not degrees:
        return {"overcast": HEAVY} if any(kind == "night" for kind, _ in named) else {}
    if "dusk" in degrees and not strong_kinds & {"night", "dusk"}:
        degrees.pop("night", None)  # as in 'a dark evening'
    if "night" in degrees:  # no sun is left
        degrees = {k: degree for k, degree in degrees.items() if k not in ("dusk", "glare")}
    if "fire" in degrees:
        degrees.pop("smoke", None)
    if len(degrees) > 1:  # bad weather has its own clouds, and a night hides them
        degrees.pop("overcast", None)
    return degrees


def parse_sentence(sentence: str) -> Interpretation | None:
    """From the vocabulary alone. None if it has no term that decides either way."""
    mentions = list(_find_mentions(sentence))
    affirmed = [mention for mention in mentions if not mention.is_negated]
    negated = [mention for mention in mentions if mention.is_negated]
    if not (degrees := _resolve_kinds(affirmed)):
        is_decided = any(m.is_negated or m.term.kind is None for m in mentions)
        return Interpretation(match=0) if is_decided else None
    terms = [mention.term for mention in affirmed if mention.term.kind in degrees]
    shown = frozenset(name for term in terms for name in term.shows)
    hidden = frozenset(name for term in terms for name in term.hides) - shown
    return _exclude_mentions(Interpretation(degrees, shown, hidden), negated)


def interpret_sentence(sentence: str, embedding: Tensor, anchors: Tensor) -> Interpretation:
    """By the vocabulary, or else by the embedding. A refused sentence gets its nearest kind."""
    parsed, nearest = parse_sentence(sentence), classify_embedding(embedding, anchors)
    if parsed is None:
        return nearest
    return parsed if parsed.degrees else replace(nearest, match=0)


def apply_avoided_sentence(interpretation: Interpretation, sentence: str) -> Interpretation:
    mentions = [mention for mention in _find_mentions(sentence) if not mention.is_negated]
    return _exclude_mentions(interpretation, mentions)


def _exclude_mentions(interpretation: Interpretation, mentions: list[_Mention]) -> Interpretation:
    degrees, hidden = dict(interpretation.degrees), set(interpretation.hidden)
    for term, degree, _ in mentions:
        if term.kind not in KINDS:
            continue
        if term.shows:
            hidden.update(term.shows)
        elif term.kind not in degrees:
            required = {name for kind in degrees for name in KINDS[kind].signature}
            hidden.update(KINDS[term.kind].signature.keys() - required)
        elif degree or len(degrees) == 1:
            degrees[term.kind] = -(degree or HEAVY)
        else:
            del degrees[term.kind]
    return replace(interpretation, degrees=degrees, hidden=frozenset(hidden))


def classify_embedding(embedding: Tensor, anchor_embeddings: Tensor) -> Interpretation:
    """The likeliest kind for a sentence's embedding. `anchor_embeddings` are those of `ANCHORS`."""
    center = anchor_embeddings.mean(0)
    similarities = F.normalize(anchor_embeddings - center) @ F.normalize(embedding - center, dim=0)
    weights = (_LOGIT_SCALE * similarities).softmax(0)
    membership = torch.tensor([[kind == name for kind in ANCHORS.values()] for name in KINDS])
    probability, index = (membership.float() @ weights).max(0)
    return Interpretation({list(KINDS)[index]: 0}, match=float(probability))
