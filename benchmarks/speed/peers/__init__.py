"""The compared tools, in a separate virtual environment. The scripts here run inside it."""

import os
import subprocess
import venv
from importlib.util import find_spec
from pathlib import Path

DIRECTORY = Path(__file__).parent
ENVIRONMENT_VARIABLE = "BENCHMARK_PEERS"

_LITELLM_DIRECTORY = Path(find_spec("litellm").origin).parent  # type: ignore[union-attr,arg-type]

OFFLINE_ENVIRONMENT = {
    "DEEPEVAL_DISABLE_DOTENV": "1",
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "RAGAS_DO_NOT_TRACK": "true",
    "TIKTOKEN_CACHE_DIR": str(_LITELLM_DIRECTORY / "litellm_core_utils/tokenizers"),
}


def get_peer_python() -> Path:
    """Return the interpreter of $BENCHMARK_PEERS, or of `.venv-peers` after installing it."""
    if custom_environment := os.environ.get(ENVIRONMENT_VARIABLE):
        return Path(custom_environment).resolve() / "bin/python"
    environment = DIRECTORY.parents[2] / ".venv-peers"
    python, installed_requirements = environment / "bin/python", environment / "requirements.txt"
    requirements = DIRECTORY / "requirements.txt"
    if (
        not installed_requirements.exists()
        or installed_requirements.read_bytes() != requirements.read_bytes()
    ):
        print(f"Installing the peers into {environment}", flush=True)
        venv.create(environment, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
        installed_requirements.write_bytes(requirements.read_bytes())
    return python
