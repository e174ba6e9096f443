"""The one table of the names that columns usually have."""

import functools
import itertools
import re
from collections.abc import Sequence

# Patterns match a name in lower case, without its type and its punctuation.
_OF_A_NODE = "(node|vertex|entity|id|key|name|index|idx|user|account|address|ip)*"
_ENDS = (  # a source, and the destination that goes with it
    (f"(src|source|origin){_OF_A_NODE}", f"(dst|dest|destination|target|tgt){_OF_A_NODE}"),
    (f"from{_OF_A_NODE}", f"to{_OF_A_NODE}"),
    (f"head{_OF_A_NODE}", f"tail{_OF_A_NODE}"),
    (f"(subj|subject){_OF_A_NODE}", f"(obj|object){_OF_A_NODE}"),
    ("sender(id)?", "(receiver|recipient)(id)?"),
    ("start(node|id)+", "end(node|id)+"),
    ("(node|vertex|id)1(id)?", "(node|vertex|id)2(id)?"),
    ("node(id)?", "neighbou?rs"),
)
_ENDS_OF_TRIPLES = (("h", "t"), ("s", "o"))
_NAMES = {
    "source": f"(src|source|from){_OF_A_NODE}",  # unlike `head`, these never name a destination
    "end": "|".join(itertools.chain(*_ENDS)),
    "neighbors": "neighbou?rs",
    "relation": "(relation|relationship|rel|predicate|pred|property)(type|label|name|id)*",
    "relation of a triple": "(edge|type|label|r|p)(type|label|name|id)*",
    "key": "(node)?id",
    "row number": "(e|edge|row)(id|index|number)|index",
    "measure": "time|timestamp|date|datetime|weight|rating|amount",
    "user": "(user|customer)(id)?",
    "item": "(item|movie|product|book|song|track|artist|business)(id)?",
    "other": "(node|vertex|key|name|label)(id)?",
}
_USUAL = "|".join(names for meaning, names in _NAMES.items() if meaning != "relation of a triple")
# As in RecBole's `rating:float`, Neo4j's `:START_ID(Actor)`, and Neptune's `~from` and `age:Int`
_TYPED = re.compile(
    r"~?(?P<name>.*?)(:((?P<role>id|start_id|end_id|type|label)|token|float|double|byte|short|int"
    r"|long|bool|boolean|string|date|datetime)(_seq|\[\])?(\((?P<space>[^()]*)\))?(\{[^{}]*\})?)?",
    re.IGNORECASE | re.DOTALL,
)


def _part(name: str, part: str) -> str:
    typed = _TYPED.fullmatch(name.strip())
    return (typed and typed[part]) or ""


def untyped(name: str) -> str:
    """The name by which a user asks for the column."""
    return (_part(name, "name") or _part(name, "role")).casefold()


def _word(name: str) -> str:
    return re.sub(r"[-_. ]", "", (_part(name, "role") or untyped(name)).lower())


@functools.lru_cache(4096)  # each file of a folder has the same names
def _fits(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, _word(name)))


def means(name: str, *meanings: str) -> bool:
    return _fits(name, "|".join(_NAMES[meaning] for meaning in meanings))


def is_usual(name: str) -> bool:
    return _fits(name, _USUAL)


def named_ends(names: Sequence[str], of_triples: bool = False) -> list[tuple[str, str]]:
    """Each source and destination that go together, such as `from` and `to`."""
    return [
        ends
        for src, dst in (_ENDS + _ENDS_OF_TRIPLES if of_triples else _ENDS)
        for ends in itertools.product(
            [name for name in names if _fits(name, src)],
            [name for name in names if _fits(name, dst)],
        )
    ]


def named_after(node_type: str, names: Sequence[str]) -> list[str]:
    """Such as `movieId`, for the type `movie` or `movies`."""
    pattern = f"{re.escape(_word(node_type).removesuffix('s'))}s?(id)?"
    return [name for name in names if _fits(name, pattern)]


def are_two_kinds(src: str, dst: str) -> bool:
    """Whether the names say that the two columns number different nodes."""
    is_user_and_item = any(
        means(user, "user") and means(item, "item") for user, item in ((src, dst), (dst, src))
    )
    return is_user_and_item or _part(src, "space") != _part(dst, "space")
