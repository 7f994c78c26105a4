"""The renderer's role of each class, from its name."""

import re
from collections.abc import Mapping

from ulda.transforms.renderer.layout import ROLES

Roles = Mapping[str, tuple[str, ...]]
"""For each role, the names of its classes."""

# Each pattern matches whole words, with an optional plural ending.
_PATTERNS = {
    ("sky",): "sky|skies|cloud",
    ("ground", "road"): (
        "road|roadway|street|highway|motorway|carriageway|tarmac|asphalt|lane|marking|road ?line"
        "|lane ?(line|mkgs|marking|marker)|drive?able( area| space| surface)?|free ?space"
        "|cross ?walk|zebra crossing|runway|taxiway|driveway|pothole|manhole( cover)?|speed bump"
        "|road (surface|shoulder|marker)"
    ),
    ("ground",): (
        "side ?walk|pavement|foot ?path|footway|walkway|path|ground|floor|grass|lawn|field|terrain"
        "|soil|dirt|mud|sand|gravel|mulch|concrete|parking( lot| area| space)?|car park|trail"
        "|(rail|railway|train|tram) ?track|track|water|puddle|[ck][ue]rb|shoulder|earth|land"
        "|pedestrian area|traffic island|snow"
    ),
    ("foliage",): "tree|vegetation|bush|shrub|hedge|foliage|forest|plant|palm|canopy|nature",
    ("buildings",): "building|house|skyscraper|facade|construction|tower|garage",
    ("vehicles",): (
        "car|truck|lorry|lorries|bus|van|minivan|suv|taxi|pickup|train|tram|vehicle|automobile"
        "|trailer|caravan|tractor|ambulance|jeep|sedan|coach|on rails"
    ),
    ("signs",): "sign|sign ?symbol|signboard|billboard|traffic ?(sign|light|signal)|signal",
    (): (
        "wall|fence|pole|post|barrier|rail|guard ?rail|light|lamp|cone|person|pedestrian|rider"
        "|driver|worker|hydrant|trunk|edge|boundary|object|obstacle|debris|furniture|plate|wheel"
        "|door|window|mirror|hood|bonnet|stop|meter|tank|bottle|bridge|tunnel"
    ),
}
_EXCLUDED = re.compile(r"\b(non|not|no|ego|off|fire hydrant|potted|toy)\b")
"""As in 'non-drivable' and 'ego vehicle'."""
_INDOOR = re.compile(r"\b(ceiling|sofa|bed|desk|shelf|shelves|cabinet|pallet|carpet|curtain)s?\b")


def _split_words(name: str) -> str:
    """'TrafficLight', 'traffic_light' and 'object--traffic-light' end in 'traffic light'."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return " ".join(re.findall(r"[a-z]+", spaced.lower()))


def _match_roles(name: str) -> tuple[str, ...] | None:
    """The last known noun decides, as in 'road sign'. None if no word is known."""
    words = _split_words(name)
    if _EXCLUDED.search(words):
        return ()
    matches = [
        (match.end(), len(match[0]), roles)
        for roles, pattern in _PATTERNS.items()
        for start in re.finditer(r"\b\w", words)
        if (match := re.compile(rf"(?:{pattern})(?:e?s)?\b").match(words, start.start()))
    ]
    return max(matches)[2] if matches else None


def find_class_roles(class_texts: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """`class_texts` maps each class name to its description, which is tried first.

    Any role may have no class.
    """
    class_roles = {}
    for name, text in class_texts.items():
        roles = _match_roles(text)
        class_roles[name] = (_match_roles(name) or ()) if roles is None else roles
    return {
        role: tuple(name for name, roles in class_roles.items() if role in roles) for role in ROLES
    }


def has_indoor_classes(class_texts: Mapping[str, str]) -> bool:
    words = (_split_words(f"{name} {text}") for name, text in class_texts.items())
    return any(map(_INDOOR.search, words))
