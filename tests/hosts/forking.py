"""The command as a process of its own, without the second that its imports take.

It is forked from a server that has imported `preloaded`. It ends without the interpreter's
clean-up, so a test of that clean-up needs a real subprocess.
"""

import multiprocessing
import os
import sys
from multiprocessing import forkserver
from pathlib import Path

import pytest

from bayestream._cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["hosts.preloaded"])


def _run(arguments, environment, constants, stderr):
    os.dup2(stderr.fileno(), 2)
    os.environ.update(environment)
    for name, value in constants.items():
        pytest.MonkeyPatch().setattr(name, value)
    sys.argv = ["bayestream", *arguments]
    main()


class Forked:
    """What the tests use of a `Popen`. `constants` replaces those that it names, in the child."""

    def __init__(self, *arguments, env=None, constants=None):
        with pytest.MonkeyPatch.context() as patch:
            # Before Python 3.12.8, the server does not get this process's `sys.path`.
            patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
            forkserver.ensure_running()
        reading, writing = _CONTEXT.Pipe(duplex=False)
        given = list(map(str, arguments)), dict(env or os.environ), constants or {}, writing
        self._process = _CONTEXT.Process(target=_run, args=given)
        with reading, writing:
            self._process.start()
            self.stderr = os.fdopen(os.dup(reading.fileno()))
        self.pid = self._process.pid
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self._process.exitcode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()
        self.stderr.close()
