import pkgutil

import pytest

import lmms_faithful


@pytest.mark.parametrize("name", lmms_faithful.__all__)
def test_export_resolves_to_callable_of_that_name(name):
    assert getattr(lmms_faithful, name).__name__ == name


def test_no_submodule_shadows_an_export():
    submodules = {module.name for module in pkgutil.iter_modules(lmms_faithful.__path__)}
    assert "cli" in submodules
    assert not submodules & set(lmms_faithful.__all__)
