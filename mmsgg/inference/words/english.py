"""What predicates mean in English: their inflections, synonyms and kinds. A model wrote the tables.

A predicate's `key` is the same for all its forms. The tables hold plain words, and are keyed below.
"""

import re
from functools import lru_cache

from mmsgg.errors import plain

FILLERS = {"a", "an", "the", "is", "are", "was", "were", "be", "being", "been", "its", "located"}
IRREGULAR = """
    have has having had, lie lying lay laying laid lain lays, tie tying tied, ride rode ridden,
    hold held, wear wore worn, sit sat seated, stand stood, eat ate eaten, drive drove driven,
    hang hung, fly flew flown, throw threw thrown, catch caught, drink drank drunk, feed fed,
    make made, grow grew grown, bite bit bitten, run ran, swim swam, sleep slept, swing swung,
    blow blew blown, write wrote written, draw drew drawn, see saw seen, take took taken,
    lead led, teach taught, buy bought, hide hid hidden, stick stuck, break broke broken,
    light lit, kneel knelt, speak spoke spoken, strike struck, go goes going, toward towards
"""
#: Predicates that say nearly the same. A word that no label used borrows from those beside it.
SYNONYMS = """
    near, next to, beside, by, adjacent to, close to, close by, nearby, alongside, near to, around
    on, on top of, atop, upon, onto, on side of, on front of, on edge of, on surface of, top of
    in, inside, inside of, within, into, in middle of, in center of, enclosed in
    above, over, on above, higher than, overhead
    under, below, beneath, underneath, lower than, on bottom of
    in front of, ahead of, before, front of
    behind, in back of, at back of, back of
    of, part of, belong to
    have, own, possess, feature, include
    contain, fill with, full of, enclose, filled by
    attach to, mount on, connect to, fix to, fasten to, stick on, stick to, tie to, plug into
    hang from, hang on, hang off, hang, suspend from, dangle from, hang in
    paint on, print on, write on, draw on, display on
    cover in, cover with, top with, coat with, decorate with
    cover, wrap, wrap around, drape over, hide, obscure, surround
    against, lean on, lean against, prop against, rest against
    wear, dress in, don, put on, clad in, sport, have on
    hold, grab, grasp, grip, clutch, clasp, hold onto, hold on to, hold up, take, show, cradle
    carry, haul, transport, lug, tote, bring, deliver
    wield, brandish
    lift, raise, pick up, hoist
    ride, ride on, ride in, cycle, pedal, mount, cycle on, travel on, travel in
    ride on, surf, surf on, skate on, ski on, skateboard, skateboard on, snowboard, ski
    sit on, sit in, perch on, sit atop, sit on top of, sit, squat on, sit upon
    stand on, step on, balance on, stand atop, stand on top of, kneel on, stand
    lie on, lie in, sleep on, sleep in, rest on, recline on, lounge on, nap on, lie on top of, lie
    walk on, walk down, walk along, walk across, stroll on, run on, cross, hike on, go down
    walk in, walk through, run in, run through, wade in, wander in
    drive on, drive down, drive along, travel down, move on
    drive, steer, pilot
    park on, park in, park at, park along, park
    graze in, graze on, feed in, eat in, graze
    fly in, fly through, soar in, hover in, fly over, fly above
    float on, float in, sail on, sail in, drift on
    grow on, grow in, grow from, plant in
    eat, bite, chew, chew on, munch, munch on, nibble, consume, devour, taste, feed on, snack on
    drink, drink from, drink with, sip, sip from, gulp, drink out of
    look at, watch, look, see, observe, stare at, gaze at, view, glance at, look toward, admire
    inspect, examine, check, study
    use, operate, work on, work with, control, handle, utilize, interact with
    type on, tap on
    talk on, speak on, call on, call with, talk on phone
    talk to, talk, speak to, chat with, talk with, speak with, listen to
    play, strum, perform on
    play with, toy with
    touch, tap, reach for, press, pat
    pet, stroke, caress
    hug, embrace, cuddle, snuggle, cuddle with
    cut, slice, chop, carve, trim, dice
    cut with, slice with, chop with
    cook, prepare, bake, grill, fry, roast
    make, build, assemble, construct
    wash, clean, scrub, rinse, wipe, bathe
    repair, fix, mend
    pull, tow, drag, tug
    push, shove, wheel
    throw, toss, pitch, hurl, fling
    hit, strike, bat, smash, whack
    walk, lead, guide
    chase, follow, pursue, run after
    jump, jump on, jump with, leap, jump over
    board, enter, get on, get in, get into
    exit, leave, get off, get out of
    row, paddle
    climb, climb on, climb up, scale
    smell, sniff
    read, browse
"""
#: Pairs that state one fact from its two ends.
INVERSES = "have, of; above, under; in front of, behind; contain, in; cover, cover in"
#: The place that a more specific predicate implies, where its last word does not say so.
IMPLIED = {"on": "ride, straddle, attach to, hang from, race, jump", "hold": "carry, wield, swing"}
PREPOSITIONS = """
    on top of, in front of, next to, on, in, at, under, behind, beside, near, by, above, over,
    below, beneath, inside, against, along, across, with, of, from, to, between, for, outside of
"""
#: Verbs that leave it to their preposition to say where the subject is.
POSTURES = """
    sit, stand, lie, sleep, rest, kneel, walk, run, park, hang, lean, grow, fly, float, swim, wait,
    place, put, stack, pile, position, situate, mount, display, store, keep, dock, perch, crouch
"""
#: The kind of each usual predicate that is no action. A verb before a vague one leaves it vague.
KINDS = {
    "clothes": "wear",
    "part": "have, of, with, contain, make of, cover in",
    "place": "on, in, at, against, along, attach to, paint on, grow on, cover, on back of",
    "vague": "near, behind, in front of, above, under, across, between, outside of, to, for, from",
}
SIDES = "left", "right", "above", "under"

_FIRST_FORM = {form: row.split()[0] for row in IRREGULAR.split(",") for form in row.split()}


def _stem(word: str) -> str:
    word = _FIRST_FORM.get(word, word)
    if ending := re.fullmatch(r"(.*[aeiouy].*)(?:ing|(?<!e)ed)|(..+[^s])s", word):
        word = ending[1] or ending[2]
    word = re.sub(r"(?<=..)e$", "", word)
    return re.sub(r"([^aeiou])\1$", r"\1", re.sub(r"y$", "i", word))


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|-", " ", text)
    return [word for word in plain(spaced).split() if word not in FILLERS]


@lru_cache(maxsize=1 << 14)
def key(text: str) -> str:
    """What "ride", "Riding" and "is_riding" share."""
    return " ".join(map(_stem, _words(text)))


def _keys(listed: str) -> list[str]:
    return [key(each) for each in listed.split(",")]


_GROUPS = [_keys(line) for line in SYNONYMS.strip().splitlines()]
_PREPOSITIONS = _keys(PREPOSITIONS)
_POSTURES = set(_keys(POSTURES))
_VERBS = {each.split()[0] for group in _GROUPS for each in group} | _POSTURES
_KINDS = {word: kind for kind, listed in KINDS.items() for word in _keys(listed)}
_IMPLIED = {each: key(general) for general, listed in IMPLIED.items() for each in _keys(listed)}
_INVERSES = {a: b for pair in map(_keys, INVERSES.split(";")) for a, b in (pair, pair[::-1])}


def synonyms(word: str) -> list[str]:
    """The other keys that say nearly what the key `word` does, the most usual first."""
    return [each for group in _GROUPS if word in group for each in group if each != word]


def usual(word: str) -> str:
    """The most usual of a key and its synonyms."""
    return next((group[0] for group in _GROUPS if word in group), word)


def inverse(word: str) -> str | None:
    """The key that states the same fact from its other end."""
    return _INVERSES.get(usual(word))


def active(text: str) -> str | None:
    """The key of "hold" for "held by" or "held in", and None if a predicate is not passive."""
    verb, *rest = _words(text) or [""]
    participle = key(verb) != verb and not verb.endswith(("ing", "s", "e", "y"))
    if not participle or is_posture(key(verb)) or not rest:
        return None
    if rest[-1] == "by":
        return key(" ".join([verb, *rest[:-1]]))
    return key(verb) if verb in ("worn", "held", "carried") else None


def split(word: str) -> tuple[str, str | None]:
    """A key's verb and its closing preposition. Either may be missing."""
    for preposition in _PREPOSITIONS:
        if f" {word}".endswith(f" {preposition}"):
            return word.removesuffix(preposition).strip(), preposition
    return word, None


def is_verb(word: str) -> bool:
    """Whether the tables have a predicate that starts with this key."""
    return word in _VERBS


def is_posture(word: str) -> bool:
    """Whether a key is one of `POSTURES`."""
    return word in _POSTURES


def implied(word: str) -> str | None:
    """The more general key that follows from this one, as "on" does from "ride" and "sit on"."""
    verb, preposition = split(word)
    return _IMPLIED.get(usual(word)) or (usual(preposition) if verb and preposition else None)


def kind(word: str) -> str:
    """One of `KINDS`, or "action"."""
    posture = is_posture(split(word)[0]) and _KINDS.get(implied(word) or "") == "vague"
    return "vague" if side(word) or posture else _KINDS.get(usual(word), "action")


def side(word: str) -> str | None:
    """Which of `SIDES` of its object a key puts the subject on."""
    lateral = [each for each in SIDES[:2] if each in word.split()]
    vertical = [each for each in SIDES[2:] if key(each) == usual(word)]
    return next(iter(lateral + vertical), None)
