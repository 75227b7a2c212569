import sys
import time

import pytest
from pyspark.sql import SparkSession


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """A cluster of two executors, each a process of its own, on loopback."""
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.shuffle.partitions": "2",
        # Far from UTC, and with several batches to a partition.
        "spark.sql.session.timeZone": "America/Los_Angeles",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "100",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        builder = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings)
        with builder.getOrCreate() as session:
            deadline, tracker = time.monotonic() + 300, session.sparkContext._jsc.statusTracker()
            # The driver is listed too.
            while len(tracker.getExecutorInfos()) < 3:
                assert time.monotonic() < deadline, "The two executors did not start."
                time.sleep(0.5)
            yield session
