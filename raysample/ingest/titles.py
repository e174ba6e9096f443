"""The names that columns usually have."""

import re

_SOURCES = "src|source|from"  # unlike `head` or `subject`, these never name a destination
SOURCE = re.compile(rf"({_SOURCES})([ _]?(node|id))*", re.IGNORECASE)
_ROLES = {
    "src": f"{_SOURCES}|head|subject|subj|h|s",
    "relation": "relation|relationship|rel|predicate|pred|property|type|edge|label|r|p",
    "dst": "dst|dest|destination|target|to|tail|object|obj|t|o",
}
_TITLE = re.compile(
    rf"({_SOURCES}|dst|dest|destination|target|to|head|tail|subject|object|relation|predicate"
    r"|node|vertex|user|item|id|key|name|label|weight|time|timestamp|date)[ _]?(node)?(id)?_?\d?",
    re.IGNORECASE,
)


def role_of(name: str) -> str | None:
    """`src`, `relation` or `dst`, if that is what the name says."""
    for role, words in _ROLES.items():
        kind = "|type|label" * (role == "relation")
        if re.fullmatch(rf"({words})([ _]?(node|entity|name|id{kind}))*", name.strip().lower()):
            return role
    return None


def count_titles(words: list[str]) -> int:
    return sum(bool(_TITLE.fullmatch(word)) for word in words)


def name_ends(row: list[str]) -> bool:
    """Whether it names a source and a destination, in more than a letter each."""
    return {"src", "dst"} <= {role_of(field) for field in row if len(field) > 1}


def are_titles(row: list[str]) -> bool:
    """Whether a row is a header on its own evidence. Keys such as `user7` are none."""
    words = [field for field in row if field]
    is_plain = not any(word[-1].isdigit() for word in words)
    return is_plain and (name_ends(words) or count_titles(words) == len(words) > 1)
