"""What a regular lexer cannot do: the header, nested comments, device records and raw names.

Each is overwritten by text of the same length, so that offsets stay those of the user's file.
"""

import re
from dataclasses import dataclass, field

from xrelay.formats.relay_text.faults import SourceError

_SPECIAL = re.compile(
    r'"[^"\n]*"|//[^\r\n]*|/\*|\b(?:VirtualDevice|SEScope)\(|#\[metadata\]|\bMETADATA:'
    r'|#\[\s*version\s*=\s*"(?P<new>[^"\n]*)"\s*\]|(?<![\w%@./])v(?P<old>\d+\.\d+\.\d+)'
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_PARENTHESIS = re.compile(r"[()]")
_TYPE_COMMENT = re.compile(r"/\* ty=(\w+(?:\[\([\d, i]*\), \w+\])?)")
_RAW_NAME = re.compile(r"%[^\s,(){}%]+")
_DECLARED_NAME = re.compile(r"(%[^\s,(){}%]+)(?:: | \{virtual_device)")
_PLAIN_NAME = re.compile(r"%\w+(?:[./]\w+)*")
_PUNCTUATION = re.compile(r"\W")
_LONGEST_NAME = 1000


@dataclass
class CleanText:
    """The text that the grammar reads, and what was taken out of it."""

    text: str = ""
    version: str | None = None
    metadata_at: int | None = None
    type_comments: dict[int, str] = field(default_factory=dict)
    """The tensor type in each `ty=` comment, by the end of the token before it."""

    @property
    def is_old(self) -> bool:
        """Whether the header is that of TVM 0.6 and before."""
        return self.version == "0.0.4"


def scan(text: str) -> CleanText:
    code, pieces, done = CleanText(), [], 0
    started, token_end = False, 0
    while match := _SPECIAL.search(text, done):
        start, end, found = match.start(), match.end(), match.group()
        pieces.append(text[done:start])
        if visible := pieces[-1].rstrip():
            started, token_end = True, done + len(visible)
        kept = ""
        if found in ("#[metadata]", "METADATA:"):
            code.metadata_at, done = end, len(text)
            break
        if found == "/*":
            end = _closing(text, start, _COMMENT_MARK, "comment")
            if comment := _TYPE_COMMENT.match(text, start, end):
                code.type_comments[token_end] = comment[1]
        elif found.endswith("(") and not found.startswith("//"):
            end, kept = _closing(text, end - 1, _PARENTHESIS, "parenthesis"), "None"
        elif match.lastgroup and not started:
            code.version, started = match[match.lastgroup], True
            if code.version not in ("0.0.4", "0.0.5"):
                raise SourceError(start, f"the version must be 0.0.4 or 0.0.5, got {code.version}")
        elif not found.startswith("//"):
            kept = found
        pieces.append(kept.ljust(end - start))
        done = end
    code.text = _mask_raw_names("".join(pieces) + text[done:])
    return code


def _closing(text: str, start: int, marks: re.Pattern[str], what: str) -> int:
    """The end of the bracket that opens at `start`."""
    depth = 0
    for mark in marks.finditer(text, start):
        depth += 1 if mark.group() in ("/*", "(") else -1
        if depth == 0:
            return mark.end()
    raise SourceError(start, f"this {what} is never closed")


def _mask_raw_names(text: str) -> str:
    """TVM prints a name as it is, so `%in-1` is one name if it is declared with a type."""
    raw = {name for name in _DECLARED_NAME.findall(text) if not _PLAIN_NAME.fullmatch(name)}

    def mask(match: re.Match[str]) -> str:
        word = match.group()
        ends = [mark.start() for mark in _PUNCTUATION.finditer(word, 1, _LONGEST_NAME)]
        end = next((end for end in (len(word), *reversed(ends)) if word[:end] in raw), 1)
        return f"%{'_' * (end - 1)}{word[end:]}"

    return _RAW_NAME.sub(mask, text) if raw else text
