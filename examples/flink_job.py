"""Flag unusual sales as they arrive, on Flink. Run it with `python examples/flink_job.py`."""

import sys

import numpy as np
from pyflink.common import Types
from pyflink.datastream import StreamExecutionEnvironment

import bayestream as bs
import bayestream.flink


def made_up_sales():
    """Shop n sells n fewer for each unit of price. Row 1,500 is a mistake."""
    rng = np.random.default_rng(0)
    for row in range(2_000):
        shop, price = row % 4, rng.uniform(0, 5)
        yield row, shop, price, 20 - shop * price + rng.normal() + 15 * (row == 1_500)


environment = StreamExecutionEnvironment.get_execution_environment().set_parallelism(2)
environment.set_python_executable(sys.executable)
environment.enable_checkpointing(10_000)

# In place of environment.from_source(...).
kinds = [Types.INT(), Types.INT(), Types.DOUBLE(), Types.DOUBLE()]
schema = Types.ROW_NAMED(["row", "shop", "price", "sales"], kinds)
sales = environment.from_collection(list(made_up_sales()), schema)

model = bs.PerKey(bs.Regression("sales ~ price", half_life=200), "shop")
predicted = bayestream.flink.predict_then_learn(sales, model, level=0.9999)
unusual = predicted.filter(lambda row: not row["lower"] <= row["sales"] <= row["upper"])

with unusual.execute_and_collect() as rows:
    for row in rows:
        print(f"row {row['row']}: sold {row['sales']:.1f}, expected {row['mean']:.1f}")
