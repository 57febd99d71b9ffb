"""The code in the README and the docs, as the tests read it."""

import shlex
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXCERPT = "# From "
SHELLS = ("bash", "sh", "console")


@dataclass(frozen=True)
class Snippet:
    page: str
    line: int
    kind: str  # a fence's language, or `excerpt`, or `mention` for a command within a sentence
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def commands(self):
        """The words of each shell command."""
        lines = [shlex.split(line, comments=True) for line in self.text.replace("\\\n", " ").splitlines()]
        return [list(words) for line in lines for joint, words in groupby(line, "&&".__eq__) if not joint]


def _is_command(text):
    return text.startswith(("msml ", "verdi "))


def _kind(block):
    if block.content.startswith(EXCERPT):
        return "excerpt"
    return "bash" if block.info in SHELLS or _is_command(block.content) else block.info or "text"


def read_snippets(page, text):
    """Indented blocks are equations, unless they hold a command."""
    for block in MarkdownIt().enable("table").parse(text):
        if block.type == "fence" or (block.type == "code_block" and _is_command(block.content)):
            yield Snippet(page, block.map[0] + 1, _kind(block), block.content)
        for part in block.children or ():
            if part.type == "code_inline" and _is_command(part.content):
                yield Snippet(page, block.map[0] + 1, "mention", part.content)


def snippets_of(page):
    return list(read_snippets(page.name, page.read_text(encoding="utf-8")))
