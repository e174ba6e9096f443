"""What the checks find, as text or JSON that is safe to paste into a bug report."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple
from urllib.parse import unquote

_SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|KEY", re.IGNORECASE)
_SHORTEST_SECRET = 8  # shorter values, such as "true", occur in ordinary text
_USER_AND_PASSWORD = re.compile(r"(?<=://)\S*(?=@)")
_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\"]*")
_HIDDEN = "***"


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    advice: str = ""  # what to do, unless it is ok
    node: str = ""  # its name; empty for the cluster as a whole


def explain(error: BaseException) -> str:
    """In one line. Ray puts a remote traceback before the cause."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1] if any(line.startswith("Traceback") for line in lines) else " ".join(lines)


def without_secrets(findings: Iterable[Finding], uri: str | None) -> list[Finding]:
    """An error may quote the store's URI, or credentials from it or from the environment."""
    known = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    for credentials in _USER_AND_PASSWORD.findall(uri or ""):
        known += [form for part in credentials.split(":", 1) for form in (part, unquote(part))]
    known = sorted((one for one in known if len(one) >= _SHORTEST_SECRET), key=len, reverse=True)

    def clean(text: str) -> str:
        text = _QUERY.sub(rf"\1{_HIDDEN}", _USER_AND_PASSWORD.sub(_HIDDEN, text))
        for secret in known:
            text = text.replace(secret, _HIDDEN)
        return text

    return [finding._replace(detail=clean(finding.detail)) for finding in findings]


def is_healthy(findings: Sequence[Finding]) -> bool:
    return all(finding.status != "failed" for finding in findings)


def as_json(findings: Sequence[Finding]) -> str:
    return json.dumps({"ok": is_healthy(findings), "findings": [one._asdict() for one in findings]})


def as_text(findings: Sequence[Finding]) -> str:
    lines = []
    for check, status, detail, advice, node in findings:
        lines.append(f"{status:<8}{check}{f' on {node}' if node else ''}: {detail}")
        lines += [f"{'':<8}-> {advice}"] if advice else []
    statuses = [finding.status for finding in findings]
    lines.append(f"{statuses.count('failed')} failed, {statuses.count('warning')} warning(s)")
    return "\n".join(lines)
