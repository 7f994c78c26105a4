"""Prompts, and the phrases that put a class in a prompt's condition."""

import re
from collections.abc import Iterable, Mapping

from ulda.errors import UldaError
from ulda.models.stored import Prompt
from ulda.simulation.clip import knows_word

Prompts = str | Iterable[str] | Mapping[str, str]

OVERRIDE = "go on anyway with --set simulate.check_prompts=false"
_SURELY_FOREIGN, _PERHAPS_FOREIGN = 14, 6
"""How much likelier than English another language must be, as the log of the ratio. A few words
are weak evidence, so the lower bar counts only where CLIP knows none of them."""

_PREPOSITIONS = (
    "across|after|against|along|amid|around|at|before|behind|below|beneath|between|by|down|during"
    "|in|inside|into|near|on|over|past|through|toward|towards|under|with|within|without"
)
_CONDITION = re.compile(rf"(?:(\w+ing) )?((?:{_PREPOSITIONS}) .+)", re.IGNORECASE)
# These look like "driving", but are the condition itself.
_NOT_ACTIVITIES = {
    "evening",
    "lightning",
    "morning",
    "spring",
    "raining",
    "snowing",
    "hailing",
    "flooding",
}


def parse_prompts(prompts: Prompts) -> tuple[Prompt, ...]:
    """Each prompt is TEXT or NAME=TEXT. A repeated one counts once."""
    if isinstance(prompts, Mapping):
        pairs = list(prompts.items())
    else:
        given = [prompts] if isinstance(prompts, str) else prompts
        matches = (re.fullmatch(r"(?:([\w-]+)=)?(.*)", text, re.DOTALL) for text in given)
        pairs = [(match[1], match[2]) for match in matches if match]
    found: dict[str, Prompt] = {}
    for number, (name, text) in enumerate(pairs, 1):
        if not (text := " ".join(text.split())):
            raise UldaError(
                f"Prompt {number} is empty. Describe a condition, "
                'as in --prompt "driving at night".'
            )
        prompt = Prompt(name=name or text, text=text)
        if found.setdefault(prompt.name, prompt) != prompt:
            raise UldaError(f"Two prompts are named '{name}'. Give each its own name.")
    return tuple(found.values())


def require_english(prompts: Iterable[Prompt]) -> None:
    from py3langid import rank  # it loads its model on first use

    for prompt in prompts:
        ranking = rank(prompt.text.lower())
        lead = ranking[0][1] - dict(ranking)["en"]
        known = any(map(knows_word, re.findall(r"\w+", prompt.text)))
        if lead > (_SURELY_FOREIGN if known else _PERHAPS_FOREIGN):
            raise UldaError(
                f"The prompt '{prompt.text}' does not look like English, the only language that "
                f"CLIP was trained on. Write it in English, or {OVERRIDE}."
            )


def class_phrase(class_text: str, prompt: str) -> str:
    """'car under rain' for 'driving under rain', as in the paper; 'car, a foggy road' otherwise."""
    match = _CONDITION.fullmatch(prompt)
    if match and (match[1] or "").lower() not in _NOT_ACTIVITIES:
        return f"{class_text} {match[2]}"
    return f"{class_text}, {prompt}"
