"""Names that fill a place in a class list and name no class, such as `__background__`."""

import re
from collections.abc import Collection

from mmsgg.errors import plain
from mmsgg.graph import Vocabulary

# These say that two entities are unrelated, so a label may use them.
_UNRELATED = re.compile(
    r"(no|non) ?(relation(ship)?|rel|interaction|predicate|edge)|not related|unrelated|none"
)
_FILLER = re.compile(
    r"back ?ground|bg|none|null|nil|na|nothing|void|unk|unknown|pad(ding)?|ignore|dummy"
    r"|placeholder|unlabell?ed|no ?(object|class|label)"
)
_MARKS = "_<>[]"


def _words(name: str) -> str:
    return plain(name.strip().strip(_MARKS).replace("-", " "))


def _is_marked(name: str) -> bool:
    return name.strip() != name.strip().strip(_MARKS)


def says_unrelated(predicate: str) -> bool:
    return bool(_UNRELATED.fullmatch(_words(predicate)))


def is_placeholder(name: str, predicate: bool = False) -> bool:
    """Whether a name can be no real class, or no real predicate."""
    unrelated, filler = says_unrelated(name), bool(_FILLER.fullmatch(_words(name)))
    if predicate and (unrelated or _words(name) == "background"):
        return True
    return _words(name) == "n/a" or (_is_marked(name) and (unrelated or filler))


def may_be_placeholder(name: str) -> bool:
    """Whether a name is a placeholder unless a label uses it. GQA has boxes of "background"."""
    words = _words(name)
    return not words or _is_marked(name) or says_unrelated(name) or bool(_FILLER.fullmatch(words))


def without(names: Vocabulary, entities: Collection, predicates: Collection) -> Vocabulary:
    return Vocabulary(
        tuple(name for name in names.entities if name not in entities),
        tuple(name for name in names.predicates if name not in predicates),
        tuple(name for name in names.stuff if name not in entities),
    )
