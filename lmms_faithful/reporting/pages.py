"""Render the templates in `templates/` as self-contained HTML files that load no URL."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from faithful_core.files import make_overwrite_error, translate_write_errors, write_atomically

HTML_SUFFIXES = (".html", ".htm")

_PAGE_MARKER = " · lmms-faithful</title>".encode()
_MAX_HEAD_BYTES = 100_000


def render_page(template: str, path: Path, **values: object) -> None:
    """Render the template named `template` to `path`. Text in `values` is HTML-escaped."""
    check_page_path(path)
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["attach_last_word"] = _attach_last_word
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    write_atomically(path, environment.get_template(template).render(values))


def check_page_path(path: Path) -> None:
    """Raise `UserError` if `path` is a file other than one of our pages."""
    with translate_write_errors(path):
        if path.is_file():
            with path.open("rb") as file:
                if _PAGE_MARKER not in file.read(_MAX_HEAD_BYTES):
                    raise make_overwrite_error(path)


def _attach_last_word(title: str) -> str:
    """Make the last space non-breaking, so that the arrow of a metric never wraps alone."""
    return "\N{NO-BREAK SPACE}".join(title.rsplit(" ", 1))
