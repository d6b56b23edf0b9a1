"""Escapes untrusted text for markdown and terminals, so that it adds no markup, mention or control sequence."""

import re
import shlex
import unicodedata

LONGEST_NAME = 200
LOG_LINES, LOG_CHARACTERS = 20, 1500

_ANSI_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}  # controls, direction overrides, lone surrogates, line separators


def printable(text: object, longest: int = LONGEST_NAME) -> str:
    """Make one line of the text: spell out its control characters, and drop its middle if it is too long."""
    line = str(text)
    if len(line) > longest:
        line = f"{line[: longest // 2]}…{line[-longest // 2 :]}"
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in _UNPRINTABLE else c for c in line)


def log_excerpt(text: str) -> str:
    """Keep a failure's first line, which gives the cause, and the last lines of its log."""
    first, *rest = _ANSI_COLOUR.sub("", text).expandtabs(4).strip().splitlines() or [""]
    kept = [printable(line, 300) for line in rest[-LOG_LINES:]]
    while sum(map(len, kept)) > LOG_CHARACTERS:
        del kept[0]
    return "\n".join([printable(first, 500), *(["…"] if len(kept) < len(rest) else []), *kept])


def code_span(text: object, longest: int = LONGEST_NAME) -> str:
    """A markdown code span, inside which nothing is markup, a link or a mention."""
    line = printable(text, longest) or " "
    fence = "`" * (_longest_backticks(line) + 1)
    padding = " " if line.strip(" ") and (line[0] in "` " or line[-1] in "` ") else ""
    return f"{fence}{padding}{line}{padding}{fence}"


def shell_word(word: str) -> str:
    """Quote a word on one line, so that bash and zsh both read it back unchanged."""
    if word.isprintable():
        quoted = shlex.quote(word)
        return f"'{quoted}'" if quoted.startswith("=") else quoted  # to zsh, =name is the path of a program

    def escaped(c: str) -> str:
        if c.isprintable() and c not in "\\'!":
            return c
        return "\\n" if c == "\n" else "".join(f"\\x{byte:02x}" for byte in c.encode(errors="replace"))

    return f"$'{''.join(map(escaped, word))}'"


def table_cell(markdown: str) -> str:
    """Escape pipes, which end a table's cell even inside a code span."""
    return str(markdown).replace("|", "\\|")


def code_block(text: str) -> str:
    """A fenced excerpt of a log, which nothing in the log can close."""
    excerpt = log_excerpt(text)
    fence = "`" * max(3, _longest_backticks(excerpt) + 1)
    return f"{fence}text\n{excerpt}\n{fence}"


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
