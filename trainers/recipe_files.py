"""Find and read recipes (YAML files of flags) and accelerate configs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from faithful_core.errors import UserError

RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
ACCELERATE_CONFIG_DIRECTORY = Path(__file__).with_name("accelerate_configs")


@dataclass(frozen=True)
class Recipe:
    """A recipe file, merged with the recipes that it extends."""

    path: Path
    trainer: str | None
    env: dict[str, str]
    flags: dict[str, Any]


def format_arguments(flags: Mapping[str, Any]) -> list[str]:
    """Convert `flags` to command-line arguments, so that one parser validates both sources.

    A flag whose value is None or an empty list is omitted.
    """
    arguments = []
    for name, value in flags.items():
        if isinstance(value, list) and len(value) != 1:
            arguments += [f"--{name}", *map(str, value)] if value else []
        elif value is not None:
            arguments.append(f"--{name}={_format_value(name, value)}")
    return arguments


def list_builtin_files(directory: Path) -> dict[str, Path]:
    """Return the YAML files in `directory`, by name without the suffix."""
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def resolve_config_file(name: str, builtin_directory: Path, relative_to: Path = Path()) -> Path:
    """Return the file at the path `name` if it exists, and otherwise the built-in file `name`."""
    if (path := relative_to / Path(name).expanduser()).is_file():
        return path
    builtin_files = list_builtin_files(builtin_directory)
    if builtin_path := builtin_files.get(name.removesuffix(".yaml")):
        return builtin_path
    raise UserError(f"{name} is neither a file nor one of: {', '.join(builtin_files)}.")


def read_recipe(name: str, builtin_directory: Path = RECIPE_DIRECTORY) -> Recipe:
    """Read a recipe. `name` and `extends` are paths, or names of files in `builtin_directory`."""
    path = resolve_config_file(name, builtin_directory)
    flags = _read_inherited_flags(path, builtin_directory, ())
    trainer, env = flags.pop("trainer", None), flags.pop("env", None) or {}
    if not isinstance(env, dict):
        raise UserError(f"{path}: `env` must map variable names to values, got {env!r}.")
    return Recipe(path, trainer, {str(key): str(value) for key, value in env.items()}, flags)


def _read_inherited_flags(
    path: Path, builtin_directory: Path, descendants: tuple[Path, ...]
) -> dict[str, Any]:
    """Return the flags of `path`, which override those of the recipes that it extends."""
    if path.resolve() in descendants:
        raise UserError(f"{path}: the recipe extends itself.")
    flags = _read_flags(path)
    if (parent_name := flags.pop("extends", None)) is None:
        return flags
    parent = resolve_config_file(str(parent_name), builtin_directory, relative_to=path.parent)
    return _read_inherited_flags(parent, builtin_directory, (*descendants, path.resolve())) | flags


def _read_flags(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        flags, root_node = yaml.safe_load(content), yaml.compose(content, yaml.SafeLoader)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"{path}: cannot read it as YAML: {error}") from None
    if not isinstance(flags, dict) or root_node is None:
        raise UserError(f"{path}: expected lines of `flag: value`.")
    seen_names = set()
    for key, _ in root_node.value:
        if (name := _normalize_flag_name(key.value)) in seen_names:
            raise UserError(f"{path}, line {key.start_mark.line + 1}: `{name}` is set twice.")
        seen_names.add(name)
    return {_normalize_flag_name(key): value for key, value in flags.items()}


def _normalize_flag_name(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


def _format_value(name: str, value: Any) -> str:
    if value is False and name.endswith("_strategy"):  # YAML parses a bare `no` as false.
        return "no"
    if isinstance(value, list):
        return str(value[0])
    return json.dumps(value) if isinstance(value, dict) else str(value)
