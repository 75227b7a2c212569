import graphlib
import inspect
import tomllib
from pathlib import Path

import pytest

import bayestream as bs


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    assert bs.__version__ == project["project"]["version"]


@pytest.mark.parametrize("name", bs.__all__)
def test_every_public_name_exists_and_has_a_docstring(name):
    assert getattr(bs, name).__name__ == name
    assert getattr(bs, name).__doc__


def test_a_regression_shows_its_arguments_and_can_be_subclassed_with_others():
    class Fading(bs.Regression):
        def __init__(self, rows):
            super().__init__("y ~ x", half_life=rows)

    assert {"formula", "prior", "window"} <= inspect.signature(bs.Regression).parameters.keys()
    assert Fading(1).learn({"x": [1, 2], "y": [3, 5]}).effective_rows == pytest.approx(1.5)


def test_no_modules_import_each_other_even_for_types_or_inside_a_function():
    grimp = pytest.importorskip("grimp", reason="It comes with the linters.")
    graph = grimp.build_graph("bayestream", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # A cycle raises, and names its modules.
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("bayestream._models.base") < order.index("bayestream._models.interface")
