"""Without its library, an adapter says what to install."""

import importlib
import sys

import pytest


@pytest.mark.parametrize("library", ["sklearn", "river"])
def test_the_error_names_the_extra(library, monkeypatch):
    for name in {library, *(name for name in sys.modules if name.startswith(f"{library}."))}:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"bayestream.{library}", raising=False)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{library}\]"'):
        importlib.import_module(f"bayestream.{library}")
