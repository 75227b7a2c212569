import sys
from pathlib import Path

import pytest
from pyflink.common import Configuration
from pyflink.datastream import StreamExecutionEnvironment


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    """PyFlink listens on every interface, so there must be no way out."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert all(route.split()[0] == "lo" for route in routes), "Run these with `make test-flink`."


@pytest.fixture
def new_environment():
    def new(**options):
        settings = Configuration().set_string("python.executable", sys.executable)
        # Small bundles and a small cache, so that state is written and read back many times.
        settings.set_string("python.fn-execution.bundle.size", "100")
        settings.set_string("python.state.cache-size", "3")
        for name, value in options.items():
            settings.set_string(name, value)
        return StreamExecutionEnvironment.get_execution_environment(settings).set_parallelism(2)

    return new
