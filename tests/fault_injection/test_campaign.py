"""A few trials of the campaign, on the commands that need no model."""

import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
NON_ATOMIC_CAMPAIGN = """
from tests.fault_injection.campaign import run_campaign
from tests.fault_injection.commands import Command

class NonAtomicCommand(Command):
    def run(self):
        for _ in range(2):
            with open("out", "a") as file:
                file.write("half")

def read_result(directory):
    return (directory / "out").read_text() if (directory / "out").exists() else None

print(*run_campaign(NonAtomicCommand("non-atomic", lambda _: None, read_result), 6, 0).failures)
"""


def run_python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)


def test_commands_recover_from_kill_interrupt_and_full_disk():
    commands = ("score", "submit", "build-conflicts")
    result = run_python("-m", "tests.fault_injection.campaign", *commands, "--trials", "3")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(": 0 failures in 3 trials") == 3
    assert " 0 of them stopped" not in result.stdout


def test_campaign_detects_non_atomic_write():
    output = run_python("-c", NON_ATOMIC_CAMPAIGN).stdout
    assert "left an incomplete result" in output
    assert "the rerun gave a different result" in output
