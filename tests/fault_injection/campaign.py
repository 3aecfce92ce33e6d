"""Kill each command, interrupt it or fill its disk at seeded points, and then run it again.

    python -m tests.fault_injection.campaign [COMMAND ...] [--trials 30] [--seed 0]

A fault is injected just before one of the command's writes, or after some CPU time. A file size
limit simulates the full disk. Each trial is a fork, so modules are imported once. With two ranks,
the fault affects the rank that makes the selected write.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from faithful_core.errors import UserError
from tests.fault_injection.commands import COMMANDS, Command, TwoRankCommand
from tests.support.mock_llm_server import MockLlmServer, reply_as_conflict_judge

OUTPUT_TIMEOUT_SECONDS = 600

_WRITE_AUDIT_EVENTS = ("os.rename", "os.remove", "os.mkdir", "sqlite3.connect")
_FORK = multiprocessing.get_context("fork")


def _simulate_full_disk() -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


INJECTORS: dict[str, Callable[[], object]] = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "Ctrl-C": lambda: os.kill(os.getpid(), signal.SIGINT),
    "full disk": _simulate_full_disk,
}


@dataclass(frozen=True)
class Injection:
    """A key of `INJECTORS`, and the 1-based write or the CPU time at which to apply it."""

    kind: str
    write_number: int | None = None
    cpu_seconds: float = 0


class ProcessResult(NamedTuple):
    """The outcome of one run. `exit_code` is None if the command timed out."""

    exit_code: int | None
    output: str
    write_count: int
    cpu_seconds: float


class CampaignResult(NamedTuple):
    """`stopped_count` is the number of trials in which the injection stopped the command."""

    stopped_count: int
    failures: list[str]


def run_campaign(command: Command, trial_count: int, seed: int) -> CampaignResult:
    """Run `command` with `trial_count` injections. The environment selects the judge."""
    rng, failures, stopped_count = random.Random(seed), [], 0
    with tempfile.TemporaryDirectory() as root:
        template, directory = Path(root, "template"), Path(root, "trial")
        template.mkdir()
        command.prepare(template)
        baseline = _run_in_fork(command, shutil.copytree(template, directory))
        if baseline.exit_code != 0:
            sys.exit(f"`{command.line}` fails without an injection:\n{baseline.output[-2000:]}")
        expected = command.read_result(directory)
        if not expected:
            sys.exit(f"`{command.line}` wrote no result to compare the trials with.")
        for trial in range(trial_count):
            round_index, kind_index = divmod(trial, len(INJECTORS))
            kind = list(INJECTORS)[kind_index]
            if round_index % 3 == 2 and not isinstance(command, TwoRankCommand):
                injection = Injection(kind, cpu_seconds=rng.uniform(0.001, baseline.cpu_seconds))
            else:
                injection = Injection(kind, write_number=rng.randint(1, baseline.write_count))
            shutil.rmtree(directory)
            shutil.copytree(template, directory)
            injected = _run_in_fork(command, directory, injection)
            stopped_count += injected.exit_code != 0
            failures += [
                f"{injection}: {failure}"
                for failure in _check_recovery(command, directory, injection, injected, expected)
            ]
    return CampaignResult(stopped_count, failures)


def _run_in_fork(
    command: Command, directory: Path, injection: Injection | None = None
) -> ProcessResult:
    write_count, cpu_seconds = _FORK.RawValue("i"), _FORK.RawValue("d")
    reader, writer = _FORK.Pipe(duplex=False)

    def count_write(event: str, arguments: tuple[Any, ...]) -> None:
        is_write_open = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_write_open or event in _WRITE_AUDIT_EVENTS:
            write_count.value += 1
            if injection and injection.write_number == write_count.value:
                INJECTORS[injection.kind]()

    def run_child() -> None:
        os.setpgid(0, 0)
        os.chdir(directory)
        os.environ["FAITHFUL_CACHE_DIR"] = str(directory / "cache")
        sys.stdout = sys.stderr = os.fdopen(writer.fileno(), "w", buffering=1, closefd=False)
        for descriptor in (1, 2):
            os.dup2(writer.fileno(), descriptor)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(count_write)
        if injection and injection.cpu_seconds:
            if injection.kind != "kill":  # By default SIGPROF kills, even inside native code.
                signal.signal(signal.SIGPROF, lambda *_: INJECTORS[injection.kind]())
            signal.setitimer(signal.ITIMER_PROF, injection.cpu_seconds)
        try:
            command.run()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            cpu_seconds.value = time.process_time()

    process = _FORK.Process(target=run_child)
    process.start()
    writer.close()
    output = b""
    while reader.poll(OUTPUT_TIMEOUT_SECONDS) and (chunk := os.read(reader.fileno(), 2**16)):
        output += chunk
    process.join(10)
    exit_code = process.exitcode
    if exit_code is None:
        os.killpg(process.pid, signal.SIGKILL)
    return ProcessResult(
        exit_code, output.decode(errors="replace"), write_count.value, cpu_seconds.value
    )


def _check_recovery(
    command: Command,
    directory: Path,
    injection: Injection,
    injected: ProcessResult,
    expected: object,
) -> Iterator[str]:
    """Check what the injected run left, run the command again, and yield each failure."""
    if injected.exit_code is None:
        yield "the command timed out"
    has_clear_error = "Error: " in injected.output and "Traceback" not in injected.output
    if injection.kind == "full disk" and injected.exit_code and not has_clear_error:
        yield f"the command gave no clear error:\n{injected.output[-2000:]}"
    actual = None
    with contextlib.suppress(UserError):
        actual = command.read_result(directory)
    if actual != expected and (actual is not None or injected.exit_code == 0):
        yield f"the command exited with status {injected.exit_code} and left an incomplete result"
    rerun = _run_in_fork(command, directory)
    if rerun.exit_code != 0:
        yield f"the rerun failed:\n{rerun.output[-2000:]}"
    elif command.read_result(directory) != expected:
        yield "the rerun gave a different result"


def main() -> None:
    """Run the campaign for each command, and exit with status 1 if any trial failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "commands", nargs="*", choices=COMMANDS, help="Commands to test. Default: all."
    )
    parser.add_argument("--trials", type=int, default=30, help="Number of trials per command.")
    parser.add_argument("--seed", type=int, default=0, help="Seed for the injection points.")
    options = parser.parse_args()
    has_failures = False
    with MockLlmServer(reply_as_conflict_judge) as server:
        os.environ.update(FAITHFUL_JUDGE="openai/judge", FAITHFUL_API_BASE=server.url)
        for name in options.commands or COMMANDS:
            stopped_count, failures = run_campaign(COMMANDS[name], options.trials, options.seed)
            summary = (
                f"{name}: {len(failures)} failures in {options.trials} trials, "
                f"{stopped_count} of them stopped"
            )
            print(*failures, summary, sep="\n", flush=True)
            has_failures |= bool(failures)
    sys.exit(has_failures)


if __name__ == "__main__":
    main()
