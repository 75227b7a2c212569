import subprocess
import sys
from contextlib import ExitStack

import pytest
from click.testing import CliRunner
from hosts.forking import Forked

from bayestream._cli import command_line


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stream():
    """Stream in.csv to out.jsonl in this process, check the status, and give standard error."""

    def run(*options, status=0, source="in.csv", output="out.jsonl", model="m.bayes"):
        arguments = ["stream", model, "--input", source, "--output", output, *map(str, options)]
        result = CliRunner().invoke(command_line, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr

    return run


@pytest.fixture
def start():
    """Start a stream on m.bayes as a process of its own, which does not outlive the test."""
    processes = []

    def launch(*options, **settings):
        command = [sys.executable, "-c", "from bayestream._cli import main; main()", "stream"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        arguments = [*command, "m.bayes", *map(str, options)]
        processes.append(subprocess.Popen(arguments, bufsize=0, **pipes | settings))
        return processes[-1]

    yield launch
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def fork():
    """As `start`, but far sooner, for a stream that reads and writes no pipe."""
    with ExitStack() as stack:
        yield lambda *options: stack.enter_context(Forked("stream", "m.bayes", *options))
