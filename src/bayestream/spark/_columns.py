"""A DataFrame's columns, as a model reads them."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import Column, DataFrame, functions, types

from bayestream._core.errors import SettingError
from bayestream._formula.kinds import Kind
from bayestream._models import interface
from bayestream._models.base import Model


def names_of(dataframe: Any) -> list[str]:
    if not isinstance(dataframe, DataFrame):
        raise SettingError(f"Expected a Spark DataFrame, but got {type(dataframe).__name__}.")
    return list(dataframe.columns)


def named_column(name: str) -> Column:
    return functions.col(f"`{name.replace('`', '``')}`")


def chosen_columns(model: Model, dataframe: DataFrame, names: Sequence[str]) -> list[Column]:
    """The named columns, under plain names that no step of Spark's will try to parse."""
    kinds, columns = interface.describe(model).columns(learning=True), []
    for place, name in enumerate(names):
        column = named_column(name)
        is_decimal = isinstance(dataframe.schema[name].dataType, types.DecimalType)
        # Python reads decimals slowly, but as labels they must keep every digit.
        if is_decimal and kinds.get(name) is not Kind.CATEGORY:
            column = column.cast("double")
        columns.append(column.alias(f"column{place}"))
    return columns
