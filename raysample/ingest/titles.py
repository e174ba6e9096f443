"""The names that columns usually have."""

import re

_ROLES = {
    "src": "src|source|from|head|subject|subj|h|s",
    "relation": "relation|relationship|rel|predicate|pred|property|type|edge|label|r|p",
    "dst": "dst|dest|destination|target|to|tail|object|obj|t|o",
}
_TITLE = re.compile(
    r"(src|source|from|dst|dest|destination|target|to|head|tail|subject|object|relation|predicate"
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
