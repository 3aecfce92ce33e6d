"""The LLM prompts, one per file. A file in `FAITHFUL_PROMPT_DIR` overrides the built-in one."""

from pathlib import Path

from faithful_core.errors import UserError
from judges.settings import JudgeSettings

_BUILTIN_DIRECTORY = Path(__file__).parent


def load_prompt(name: str, settings: JudgeSettings) -> str:
    """Return the text of `{name}.md` from `settings.prompt_dir`, or else the built-in prompt."""
    path = _find_overrides(settings.prompt_dir).get(name, _BUILTIN_DIRECTORY / f"{name}.md")
    try:
        return path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read the prompt {path} as UTF-8 text: {error}.") from error


def _find_overrides(directory: Path | None) -> dict[str, Path]:
    if directory is None:
        return {}
    builtin_names = sorted(path.name for path in _BUILTIN_DIRECTORY.glob("*.md"))
    paths = [path for path in directory.iterdir() if path.is_file() and path.name[0] != "."]
    for path in paths:
        if path.name not in builtin_names:  # a misspelled name would be silently ignored
            raise UserError(
                f"{path} replaces no prompt. Name it one of: {', '.join(builtin_names)}."
            )
    return {path.stem: path for path in paths}
