"""Runs the analyses of `rankscope.sql` on Spark, over an export in Parquet."""

from __future__ import annotations

import argparse

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from rankscope import Error, sql


def analyse(spark: SparkSession, tables: str, analysis: str) -> DataFrame:
    """`tables` is the export's folder, as a path or URL that the executors can read."""
    query = sql.text(analysis)
    for table in (table for table in sql.TABLES if f"FROM {table}" in query):
        try:
            spark.read.parquet(f"{tables}/{table}").createOrReplaceTempView(table)
        except AnalysisException as error:
            raise Error(f"cannot read {tables}/{table}; export it with --format parquet") from error
    return spark.sql(query)


def main() -> None:
    parser = argparse.ArgumentParser("python -m rankscope.spark", description=__doc__)
    parser.add_argument("tables", help="the export's folder")
    parser.add_argument("analyses", nargs="+", choices=sql.ANALYSES)
    parser.add_argument(
        "-o", "--output", help="write OUTPUT/ANALYSIS as Parquet, and print nothing"
    )
    parser.add_argument("--master", help="such as spark://head:7077 [default: Spark's own]")
    options = parser.parse_args()

    builder = SparkSession.builder.appName("rankscope")
    with (builder.master(options.master) if options.master else builder).getOrCreate() as spark:
        for analysis in options.analyses:
            try:
                rows = analyse(spark, options.tables, analysis)
            except Error as error:
                parser.exit(1, f"rankscope: {error}\n")
            if options.output:
                rows.write.mode("overwrite").parquet(f"{options.output}/{analysis}")
            else:
                rows.show(100, truncate=False)


if __name__ == "__main__":
    main()
