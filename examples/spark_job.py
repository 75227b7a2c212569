"""A line for each of four shops, on Spark. Run it with `spark-submit examples/spark_job.py`."""

from pyspark.sql import SparkSession

import bayestream as bs
import bayestream.spark


def run(spark):
    # In place of spark.read.parquet(...): shop n sells n fewer for each unit of price.
    sales = spark.range(200_000).selectExpr("id % 4 as shop", "5 * rand(1) as price")
    sales = sales.selectExpr("*", "20 - shop * price + randn(2) as sales")

    model = bayestream.spark.learn(bs.PerKey(bs.Regression("sales ~ price"), "shop"), sales)
    model.save("shops.bayes")
    print(model[3].posterior.table())

    predicted = bayestream.spark.predict(model, sales, level=0.9)
    predicted.selectExpr("avg(int(sales between lower and upper)) as coverage").show()


if __name__ == "__main__":
    with SparkSession.builder.appName("bayestream").getOrCreate() as session:
        run(session)
