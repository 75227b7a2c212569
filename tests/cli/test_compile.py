import subprocess
import sys

from bayestream._models import precompile

# In a process of its own, since other tests will have compiled kernels in this one.
LIST_UNCOMPILED_KERNELS = """
import importlib, pkgutil
from numba.core.registry import CPUDispatcher
import bayestream
from bayestream._cli import command_line

command_line(["compile"], standalone_mode=False)
for module in pkgutil.walk_packages(bayestream.__path__, "bayestream."):
    if module.name.startswith("bayestream._"):
        for name, one in vars(importlib.import_module(module.name)).items():
            if isinstance(one, CPUDispatcher) and one.stats.cache_path and not one.signatures:
                print(module.name, name)
"""


def test_every_kernel_is_compiled():
    command = [sys.executable, "-c", LIST_UNCOMPILED_KERNELS]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_one_kind_can_be_chosen(run):
    assert run("compile", "grid").stderr.count("Compiling") == 1
    assert "Did you mean 'Grid'" in run("compile", "Grd", status=2).stderr


def test_with_nowhere_to_keep_the_result_it_says_so(run, monkeypatch):
    monkeypatch.setattr(precompile, "has_cache", lambda: False)
    assert "NUMBA_CACHE_DIR" in run("compile", status=2).stderr
