"""Run trainers on several ranks under `accelerate launch`, with one import of torch for all.

Launchers and ranks are forked from a server that has imported the trainers. A launcher starts this
file as each rank, which only sends its environment to the test, for the real rank, and waits.
"""

import multiprocessing
import os
import socket
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from importlib import import_module
from multiprocessing.connection import Connection, wait
from pathlib import Path

TIMEOUT_SECONDS = 900


@contextmanager
def reserve_port():
    """Yield a loopback port that torch can listen on, and that the kernel assigns to no other."""
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


def launch_trainers(runs, accelerate_config, *options, rank_count=2, machine_count=1):
    """Run each trainer name and its arguments in `runs`, and assert that every rank succeeds."""
    import torch

    from tests.support.training_runs import LOOPBACK_ENVIRONMENT
    from trainers.launch import build_accelerate_command

    # CUDA cannot be used after a fork.
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "forkserver")
    multiprocessing.set_forkserver_preload(["tests.support.training_runs"])
    with ExitStack() as stack:
        log_path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "output.log")
        log_path.touch()

        def start_process(function, environment, argument):
            process = context.Process(
                target=_call_in_environment, args=(function, argument, environment, log_path)
            )
            process.start()
            stack.callback(process.terminate)
            return process

        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        options += ("--main_process_ip", "127.0.0.1", "--num_processes", str(rank_count))
        options += ("--main_process_port", str(stack.enter_context(reserve_port())))
        launchers, connections, ranks = [], [], []
        for machine in range(machine_count):
            machine_options = ("--num_machines", str(machine_count), "--machine_rank", str(machine))
            command = build_accelerate_command(accelerate_config, options + machine_options)
            command += [__file__, str(listener.getsockname()[1])]
            launchers.append(
                start_process(_run_launcher, os.environ | LOOPBACK_ENVIRONMENT, command)
            )
        for _ in range(rank_count):
            ready = wait(
                [listener, *(launcher.sentinel for launcher in launchers)], TIMEOUT_SECONDS
            )
            assert ready == [listener], log_path.read_text()
            connections.append(stack.enter_context(Connection(listener.accept()[0].detach())))
            ranks.append(start_process(_run_rank, connections[-1].recv(), runs))
        _wait_for_success(ranks, log_path)
        for connection in connections:
            connection.close()
        _wait_for_success(launchers, log_path)


def _wait_for_success(processes, log_path):
    """Wait for all `processes`. Fail at the first error, because the others may then block."""
    running = {process.sentinel: process for process in processes}
    while running:
        sentinels = wait(list(running), TIMEOUT_SECONDS)
        assert sentinels, log_path.read_text()[-6000:]
        for process in map(running.pop, sentinels):
            process.join()
            assert process.exitcode == 0, log_path.read_text()[-6000:]


def _call_in_environment(function, argument, environment, log_path):
    os.environ.clear()
    os.environ.update(environment)
    with log_path.open("a") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    function(argument)


def _run_launcher(command):
    _python, _module_flag, *sys.argv = command
    import_module(sys.argv[0]).main()


def _run_rank(runs):
    import torch

    from tests.support.training_runs import train_with_arguments

    torch.set_num_threads(1)
    for trainer_name, arguments in runs:
        train_with_arguments(trainer_name, arguments)


if __name__ == "__main__":
    with Connection(socket.create_connection(("127.0.0.1", sys.argv[1])).detach()) as test:
        test.send(dict(os.environ))
        test.poll(None)  # until the test closes the connection
