import pytest

from tests.judges.llm.echo_requests import create_client, echo_number, make_echo_requests
from tests.support.mock_llm_server import MockLlmServer


@pytest.fixture
def warm_litellm():
    """Make one call, so that litellm's lazy imports do not count against a short timeout."""
    with MockLlmServer(echo_number) as server:
        create_client(server).ask_all(make_echo_requests(1, "Warm up."))
