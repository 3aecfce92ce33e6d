import tomllib
import zipfile
from pathlib import Path

import yaml
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

REPOSITORY_ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
DEVELOPMENT_PACKAGES = ("benchmarks", "judge_training", "tests")


def test_wheel_contains_exactly_the_files_of_the_source_packages(tmp_path):
    package_directories = [
        path.parent
        for path in REPOSITORY_ROOT.glob("*/__init__.py")
        if path.parent.name not in DEVELOPMENT_PACKAGES
    ]
    expected_files = {
        path.relative_to(REPOSITORY_ROOT).as_posix()
        for directory in package_directories
        for path in directory.rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    builder = WheelBuilder(str(REPOSITORY_ROOT))
    [wheel_path] = builder.build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel_path) as archive:
        wheel_files = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert "trainers/recipes/smolvlm-sft.yaml" in expected_files
    assert wheel_files == expected_files


def test_constraints_pin_every_dependency_within_its_range():
    lines = (REPOSITORY_ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    pinned_versions = {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}
    assert [pin.name for pin in pins if pin.url] == []
    for line in PROJECT["dependencies"] + PROJECT["optional-dependencies"]["dev"]:
        requirement = Requirement(line)
        version = pinned_versions.get(canonicalize_name(requirement.name))
        assert version, f"{line} is not pinned. Run `make pins`."
        assert version in requirement.specifier, f"{line} is pinned to {version}. Run `make pins`."


def test_citation_and_changelog_name_the_current_version():
    citation = yaml.safe_load((REPOSITORY_ROOT / "CITATION.cff").read_text())
    assert citation["version"] == PROJECT["version"]
    assert f"\n## {PROJECT['version']}\n" in (REPOSITORY_ROOT / "CHANGELOG.md").read_text()
