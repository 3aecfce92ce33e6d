"""Parsing of the manual's Markdown pages."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

REPOSITORY_ROOT = Path(__file__).parents[2]
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
ROOT_PAGES = sorted(REPOSITORY_ROOT.glob("*.md"))
PAGES = [*ROOT_PAGES, *sorted(DOCS_DIRECTORY.rglob("*.md"))]


@dataclass(frozen=True)
class CodeBlock:
    """A fenced code block. `output` is the `text` block that directly follows it, if any."""

    location: str
    code: str
    output: str | None


def parse_page(page):
    """Return the block-level tokens of a Markdown file."""
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def find_code_blocks(language, pages=PAGES):
    """Return every fenced block of `language` in `pages`."""
    return [
        CodeBlock(
            location=f"{page.name}:{token.map[0] + 1}",
            code=token.content,
            output=next_token.content if next_token and next_token.info == "text" else None,
        )
        for page in pages
        for token, next_token in pairwise([*parse_page(page), None])
        if token.type == "fence" and token.info == language
    ]
