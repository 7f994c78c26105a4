"""The kinds of condition that a sentence can ask for, and the English that names them."""

from typing import NamedTuple

from ulda.transforms.condition_files import ParameterRange

LIGHT, HEAVY = -1, 1
"""Degrees. 0 leaves the degree open."""


class Kind(NamedTuple):
    group: str
    signature: dict[str, float]
    """The weights of the parameters whose sum is its intensity."""
    examples: str
    """Paraphrases, separated by semicolons, for sentences that contain no `Term`."""
    ranges: dict[str, ParameterRange] | None = None
    """None for a built-in condition, which has a file."""


class Term(NamedTuple):
    pattern: str
    """A regular expression for whole lower-case words."""
    kind: str | None
    """None for a phrase that only resembles a condition, such as 'fire truck'."""
    degree: int = 0
    is_weak: bool = False
    """A weak term yields to any other of its kind's group, as 'haze' does in 'dust haze'."""
    shows: tuple[str, ...] = ()
    """Parameters that it asks for. Negated, it sets them to 0 and leaves the kind alone."""
    hides: tuple[str, ...] = ()
    """Parameters that it sets to 0, unless another term shows them."""


DAYLIGHT = "daylight"
"""Draws nothing, and overrides the weak terms of light, as in 'a dark, rainy day'."""
KINDS = {
    "night": Kind(
        "light",
        {"exposure": -1},
        "driving at night; a dark road; the middle of the night; a street lit by lamps; long after "
        "the sun has set; under the stars; a black sky; at two in the morning; no daylight; "
        "a road lit only by car lights; a dark sky over the road; blackness",
    ),
    "dusk": Kind(
        "light",
        {"exposure": -1},
        "driving at dusk; twilight; sunset; the last light of the day; the sun going down; early "
        "evening; sunrise; between day and night; an orange and purple sky",
    ),
    "glare": Kind(
        "light",
        {"glare": 1},
        "driving into the sun; sun glare; lens flare; blinded by sunlight; the sun in the camera; "
        "dazzling light; squinting against the sun; rays of the sun",
    ),
    "overcast": Kind(
        "light",
        {"overcast": 1, "clouds": 1},
        "an overcast day; a cloudy sky; grey weather; a dull day with no sun; flat, gloomy light",
        {
            "overcast": ParameterRange(0.6, 1),
            "clouds": ParameterRange(0.1, 0.9),
            "exposure": ParameterRange(-0.12, 0),
            "sky_exposure": ParameterRange(-0.2, 0),
            "saturation": ParameterRange(-0.4, 0),
        },
    ),
    "fog": Kind(
        "air",
        {"haze": 1},
        "driving in fog; a misty road; low visibility; a road that fades into white; inside a "
        "cloud; hazy air; a grey veil hides the distance; barely able to see the car ahead; "
        "a short range of sight",
    ),
    "rain": Kind(
        "air",
        {"streaks": 1, "wet": 0.5, "spray": 0.5, "drops": 0.3, "windscreen": 0.3},
        "driving in rain; a downpour; a wet road; water falling from the sky; a thunderstorm; "
        "wipers on the windscreen; umbrellas and puddles; soaked streets",
    ),
    "snow": Kind(
        "air",
        {"flakes": 1, "cover": 1},
        "driving in snow; a blizzard; a winter road; white flakes falling; ground covered in "
        "white; an icy, frozen street; a road that has not been ploughed; arctic weather",
    ),
    "sandstorm": Kind(
        "air",
        {"haze": 1, "dust": 0.5},
        "driving in a sandstorm; a dust storm; blowing sand; orange, dusty air; desert wind; "
        "a brown cloud of dust; air full of grit",
    ),
    "fire": Kind(
        "air",
        {"flames": 1, "smoke": 1},
        "driving through fire; a wildfire; flames beside the road; a burning forest; glowing "
        "embers; an inferno; everything is alight",
    ),
    "smoke": Kind(
        "air",
        {"smoke": 1},
        "driving through smoke; smoky air; fumes drifting across the road",
        {
            "smoke": ParameterRange(0.4, 1),
            "haze": ParameterRange(0.05, 0.45),
            "air_brightness": ParameterRange(-0.5, 0),
            "air_red": ParameterRange(0, 0.2, group="tint"),
            "air_blue": ParameterRange(0, -0.25, group="tint"),
            "overcast": ParameterRange(0.3, 1),
            "exposure": ParameterRange(-0.15, 0),
        },
    ),
    "dirty-lens": Kind(
        "camera",
        {"dirt": 1},
        "a dirty lens; mud on the camera; a smeared windscreen; specks on the glass; a camera "
        "that needs cleaning; blotches that block the view",
    ),
    "blur": Kind(
        "camera",
        {"blur": 1, "motion": 1},
        "a blurry photo; out of focus; motion blur; a shaking camera; an image that is not sharp",
        {"blur": ParameterRange(0.7, 1), "motion": ParameterRange(0.3, 1, 0.7)},
    ),
    "noise": Kind(
        "camera",
        {"noise": 1, "compression": 1},
        "a noisy, grainy image; sensor noise; compression artefacts; low quality video",
        {"noise": ParameterRange(0.3, 0.9), "compression": ParameterRange(0.3, 1, 0.7)},
    ),
}

NON_CONDITIONS = (
    "driving; driving on a clear day; a sunny day; a street; a motorway; a country road; a city; "
    "a car; a photo; heavy traffic; a traffic jam; an accident; roadworks; traffic cones; a crowd "
    "of people; pedestrians crossing; cyclists; children playing; animals on the road; a herd of "
    "cattle; a dog; birds; a police car; a lorry; a train; a plane; a boat; a tunnel; a bridge; "
    "a car park; a forest; mountains; a beach; a desert; farmland; a muddy track; a gravel road; "
    "potholes; a flooded road; underwater; fallen leaves; autumn; spring flowers; summer; a fallen "
    "tree; a landslide; an earthquake; strong wind; a tornado; lightning; a rainbow; outer space; "
    "another planet; another country; a cartoon; a painting; a video game; a sketch; a thermal "
    "camera; a fisheye lens; a cracked windscreen; an aerial view; indoors; food; furniture; "
    "graffiti; a parade; a war; fast driving; reversing; hello; something; a feeling; a word"
    "; xkcd zzz; lorem ipsum; monsters; bright colours; a fantasy world; the surface of the moon"
)
"""What the renderer cannot draw. A sentence that is nearer to these than to a kind is refused."""

_GLASS = r"(lens|lenses|camera|cam|dashcam|sensor|optics|wind ?(screen|shield)|glass|window)s?"
_SOIL = (
    r"(mud|dirt|dust|grim[ey]|smudg|smear|soil|filth|grease|greasy|stain|splatter|spatter|muck"
    r"|bug|insect|fingerprint|gunk|soot|salt|unclean|unwashed|grubby|contaminat|debris|speck"
    r"|droppings|occlu|obstruct)\w*\b(?! (storm|cloud|road|track))"
)
_WATER = r"(rain|water|wet|(rain|water)? ?drop(let)?s?)"
_GAP = r"( \w+){0,5}? "
_SHORT_GAP = r"( \w+){0,2}? "
_SUN = r"(sun|sunlight|sunshine)"
_LAMPS = r"(street ?(lamp|light|lighting)|lamp ?post|lamp|(sodium|neon|city) (\w+ )?(lamp|light))s?"

TERMS = (
    Term(
        r"fire ?(truck|engine|hydrant|station|fighter|brigade|escape|work|fly|flie)s?"
        r"|snow ?(plough|plow|tyre|tire|chain|leopard|man|men)s?|rain ?(forest|bow|coat)s?"
        r"|fog ?(light|lamp|horn)s?|night ?(club|vision)s?|sunset (boulevard|strip)"
        r"|sand (dune|castle|road|track)s?|dark (car|vehicle|clothe|clothing|asphalt|colou?r)\w*"
        r"|winter (tyre|tire)s?"
        r"|ice cream|storm drains?|burning (rubber|fuel)|smoking (a )?cigar\w*",
        None,
    ),
    Term(r"day|day ?(time|light)|noon|midday|afternoon|morning", DAYLIGHT),
    # Light
    Term(
        r"nights?|night ?(time|ly)|nocturnal|midnight|tonight|after (dark|night ?fall)"
        r"|moon ?(lit|light|less)|star ?(lit|light|ry)|(small|wee) hours|(1[01]|9) ?pm|[1-4] ?am"
        rf"|(long|well|hours) after (sun ?(set|down)|dusk|the sun{_SHORT_GAP}(set|down))"
        r"|([1-4]|one|two|three|four)( o clock)? in the morning",
        "night",
    ),
    Term(r"pitch (black|dark)\w*|(total|complete) darkness|dead of( the)? night", "night", HEAVY),
    Term(
        r"dark|darkness|overnight|low light|(dimly|poorly|badly) lit|poor lighting",
        "night",
        is_weak=True,
    ),
    Term(r"unlit|unlighted", "night", is_weak=True, hides=("lamps", "windows")),
    Term(_LAMPS + r"|lamp ?lit|street ?lit", "night", is_weak=True, shows=("lamps",)),
    Term(
        rf"((glare|dazzle) (of|from){_SHORT_GAP}|(blind|dazzl)\w+{_SHORT_GAP})?"
        r"(head ?(light|lamp)|high beam)s?( glare)?",
        "night",
        is_weak=True,
        shows=("headlight",),
    ),
    Term(
        r"dusk|dusky|twilight|twilit|sun ?(set|down|rise|up)s?|dawn|day ?break|gloaming|crepuscular"
        r"|(blue|golden|magic) hour|(first|last|fading|failing|dying|half) (day ?)?light"
        rf"|(setting|rising) sun|{_SUN}{_SHORT_GAP}(sets?|setting|rises|rising|(go\w+|went) down)"
        r"|(getting|gets|growing|almost|nearly|before) dark|(day ?)?light( is)? (fad|fail)\w+"
        r"|(end|close|break) of( the)? day|before night|night ?fall|between day and night"
        r"|(night|darkness)( is)? (falls|falling|descend\w+|approach\w+|sets in)",
        "dusk",
    ),
    Term(r"evenings?|(street ?)?(lamp|light)s (come|coming) on", "dusk", is_weak=True),
    Term(
        r"(sun ?)?glar(e|es|ing)|(lens|sun) ?flares?|flare|dazzl\w+|blinding (light|sun\w*)"
        rf"|back ?(lit|light\w*)|(into|towards?|against|facing|blinded by){_SHORT_GAP}{_SUN}"
        rf"|(low|harsh|direct)( \w+)? {_SUN}|sun (low|ahead|in front)|over ?expos\w+"
        rf"|{_SUN}{_GAP}(eyes|face|{_GLASS})",
        "glare",
    ),
    Term(
        r"overcast|cloudy|clouded|(dark|storm|rain|gr[ae]y) clouds|(gr[ae]y|dark|leaden) sk(y|ies)"
        r"|clouds?|gloomy|dull|dreary|sunless",
        "overcast",
        is_weak=True,
    ),
    # Air
    Term(r"fog|fogs|foggy|fog ?(bank|bound)s?|smog|smoggy|low clouds?|haar", "fog"),
    Term(r"(inside|into|through)( a| the)? clouds?", "fog", is_weak=True),
    Term(r"mist|mists|misty", "fog", LIGHT),
    Term(r"pea ?soup(er)?", "fog", HEAVY),
    Term(r"haze|hazy|murk|murky|(low|poor|bad|reduced|limited) visibility", "fog", is_weak=True),
    Term(r"(near )?zero visibility", "fog", HEAVY, is_weak=True),
    Term(r"rain|rains|rainy|raining|rain ?(fall|storm)s?|thunder ?(storm|shower)s?", "rain"),
    Term(r"drizzl\w+|sprinkl(es|ing)|spitting", "rain", LIGHT),
    Term(
        r"down ?pours?|pouring|cloud ?bursts?|deluge|monsoon|torrential|bucketing|typhoon"
        r"|hurricane",
        "rain",
        HEAVY,
    ),
    Term(r"storms?|stormy|showers?|showery|squalls?|precipitation", "rain", is_weak=True),
    Term(r"wet|damp|puddles?|soaked|drenched", "rain", is_weak=True, shows=("wet",)),
    Term(r"spray", "rain", is_weak=True, shows=("spray",)),
    Term(
        r"after( the| a)?( \w+)? (rain\w*|shower|downpour)",
        "rain",
        hides=("streaks", "drops", "windscreen"),
    ),
    Term(
        rf"(rain|water)? ?drop(let)?s|{_WATER}( \w+ed)? {_GLASS}|{_WATER} (\w+ )?on{_SHORT_GAP}"
        rf"{_GLASS}",
        "rain",
        shows=("drops", "windscreen"),
    ),
    Term(r"snow|snows|snowy|snowed|snow ?(storm|bound|drift|bank)s?|sleet\w*|slush\w*", "snow"),
    Term(
        r"snowing|snow ?fall|(snow ?)?flakes?|falling snow|snow falling", "snow", shows=("flakes",)
    ),
    Term(
        r"snow (covered|cover|packed)|snow on( the)? (ground|road|street)s?"
        r"|(covered|blanketed) (in|with|by) snow",
        "snow",
        shows=("cover",),
    ),
    Term(r"blizzards?|white ?out", "snow", HEAVY),
    Term(r"(snow )?flurr(y|ies)|dusting( of snow)?", "snow", LIGHT),
    Term(r"winter(?! sun)\w*|wintry|icy|ice|frost\w*|frozen", "snow", is_weak=True),
    Term(
        r"(sand|dust|desert|saharan?) ?storms?|haboob|sirocco|khamsin|simoom|harmattan|shamal"
        rf"|(sand|dust){_SHORT_GAP}(storm|clouds?|haze)|(clouds?|wall) of( \w+)? (dust|sand)"
        r"|sand|dust",
        "sandstorm",
    ),
    Term(r"dusty|sandy (air|wind|haze|sky)", "sandstorm", is_weak=True),
    Term(
        r"(wild|bush|forest|brush|grass)? ?fires?|fire ?storm|fiery|burning|ablaze|aflame|blaze"
        r"|inferno|conflagration|embers?",
        "fire",
    ),
    Term(r"flames?|flaming", "fire", shows=("flames",)),
    Term(r"(dark )?(smoke|smoky|smokey)|(clouds?|plumes?) of( \w+)? smoke|fumes", "smoke"),
    # Camera
    Term(
        rf"{_SOIL}(( \w+){{0,3}}? (on|onto|over|across|\w+ing)( \w+){{0,3}}?|( \w+){{0,2}}?)"
        rf" {_GLASS}"
        rf"|{_GLASS}( (is|are|has|got|that|all|very|\w+ed|\w+ly|with|in|by|of|full))* {_SOIL}"
        r"|smudg\w+|soiling",
        "dirty-lens",
    ),
    Term(
        rf"(fogged|misted|steamed|foggy|steamy)( up)? {_GLASS}|out of focus|(de|un)focus\w*",
        "blur",
        hides=("motion",),
    ),
    Term(r"motion blur\w*|camera shake|shaky", "blur", shows=("motion",)),
    Term(r"blur\w*", "blur", is_weak=True),
    Term(r"noise|noisy|grain|grainy|high iso", "noise", shows=("noise",)),
    Term(r"jpe?g|compress\w+|blocky|pixelated", "noise", shows=("compression",)),
)

DEGREE_WORDS = {
    LIGHT: (
        r"light|lightly|thin|slight|slightly|mild|faint|gentle|soft|weak|little|bit|touch|few"
        r"|sparse|patchy|wispy|subtle|minor|trace|hint"
        r"|(barely|hardly) any|(light|thinn|faint)(er|est)"
    ),
    HEAVY: (
        r"heavy|heavily|dense|densely|thick|thickly|severe|extreme|extremely|intense|strong|deep"
        r"|very|hard|violent|raging|massive|huge|impenetrable|blinding|lots|fierce|total"
        r"|(heavi|dens|thick|strong|deep)(er|est)|worst|serious|major|terrible|dangerous"
    ),
}
NEGATIONS = r"no|not|without|never|nor|free of|except|isn t|instead of|rather than"
"""Each negates the terms up to the next of `CLAUSE_BREAKS`."""
CLAUSE_BREAKS = (
    r"and|but|just|only|at|in|on|with|under|during|through|while|after|because|due|from|for"
)
