"""import-linter cannot distinguish an import at load time from one inside a function; this can."""

import pkgutil
import subprocess
import sys

import pytest

import faithful_core

ML_LIBRARIES = {"accelerate", "datasets", "litellm", "lmms_eval", "peft", "torch", "transformers"}
CORE_MODULES = [
    module.name for module in pkgutil.walk_packages(faithful_core.__path__, "faithful_core.")
]


@pytest.mark.parametrize("modules", [CORE_MODULES, ["lmms_faithful.cli"]], ids=["core", "cli"])
def test_import_loads_no_ml_library(modules):
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded_modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert loaded_modules >= set(modules)
    assert loaded_modules & ML_LIBRARIES == set()
