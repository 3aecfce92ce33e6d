"""Requests whose expected reply is their number, and a client to send them."""

import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

from pydantic import BaseModel

from judges.llm.client import LlmClient
from judges.llm.request import Request
from judges.settings import read_settings


class Echo(BaseModel):
    number: int


def echo_number(call):
    return {"number": call.data["number"]}


def make_echo_requests(count, instructions="Echo."):
    return [Request(instructions, {"number": number}, Echo) for number in range(count)]


def create_client(server, judge="openai/judge", **settings):
    return LlmClient(read_settings(judge=judge, api_base=server.url, progress=False, **settings))


def script_replies(replies, fallback=echo_number):
    """Return a server script that gives `replies` in order, and then calls `fallback`."""
    replies = iter(replies)
    return lambda call: next(replies, None) or fallback(call)


def start_client_process(server, count, setup_code="", final_code=""):
    """Start a process that sends `count` requests and checks the replies, or prints a UserError."""
    script = f"""
import sys, types
from faithful_core.errors import UserError
from tests.judges.llm.echo_requests import create_client, make_echo_requests
{setup_code}
try:
    client = create_client(types.SimpleNamespace(url={server.url!r}))
    replies = client.ask_all(make_echo_requests({count}))
except UserError as error:
    sys.exit(str(error))
assert [reply.number for reply in replies] == list(range({count}))
{final_code}
"""
    root = Path(__file__).parents[3]
    return subprocess.Popen([sys.executable, "-c", script], cwd=root, stderr=PIPE, text=True)
