import re
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
TEST_DEFINITION = re.compile(r"^\s*(async )?def test_", re.MULTILINE)


def test_pytest_collects_every_file_that_defines_tests():
    """Detect test files that pytest ignores because of their name or their directory's name."""
    expected_files = {
        path.relative_to(REPOSITORY_ROOT).as_posix()
        for path in REPOSITORY_ROOT.glob("[!.]*/**/*.py")
        if path.name != "conftest.py"  # its fixture `test_data` is not a test
        and (path.name.startswith("test_") or TEST_DEFINITION.search(path.read_text("utf-8")))
    }
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "--collect-only", "--quiet", "-p", "no:cacheprovider"],
        cwd=REPOSITORY_ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stdout[-3000:]
    collected_files = set(re.findall(r"^(\S+\.py)::", process.stdout, re.MULTILINE))
    assert "tests/test_collection.py" in expected_files
    assert collected_files == expected_files
