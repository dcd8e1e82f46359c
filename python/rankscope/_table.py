"""A table of events, in a temporary CSV file that lasts as long as it does."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas
    import polars

    Value = int | float | str | None

# The file has an apostrophe before any text that a spreadsheet would run.
GUARD = "'"
# It spells out what could steer a terminal, and a backslash that would look like that.
SPELLED = {
    f"\\u{{{code:x}}}": chr(code)
    for code in [*range(0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
}
SPELLING = re.compile(r"\\u\{[0-9a-f]+\}")
# A stack of C++ functions can be far longer than the csv module allows by default.
LONGEST_FIELD = 1 << 30


def _character(spelling: re.Match[str]) -> str:
    return SPELLED[spelling[0]]


class Table:
    """Iterating gives a dict for each row, and needs neither pandas nor Polars."""

    def __init__(self, folder: TemporaryDirectory[str], name: str) -> None:
        self._folder, self._file = folder, Path(folder.name, f"{name}.csv")
        types = json.loads(Path(folder.name, "columns.json").read_bytes())
        # Each with its type: integer, real or text.
        self.columns: dict[str, str] = dict(types[name])

    def __iter__(self) -> Iterator[dict[str, Value]]:
        parsers: dict[str, Callable[[str], Value]] = {
            "integer": int,
            "real": float,
            "text": lambda text: SPELLING.sub(_character, text.removeprefix(GUARD)),
        }
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_FIELD))
        with self._file.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                yield {
                    name: parsers[kind](row[name]) if row[name] else None
                    for name, kind in self.columns.items()
                }

    def to_pandas(self) -> pandas.DataFrame:
        """Integers are exact, in columns that may hold `pandas.NA`."""
        import pandas

        types = {"integer": "Int64", "real": "float64", "text": "string"}
        frame = pandas.read_csv(
            self._file,
            dtype={name: types[kind] for name, kind in self.columns.items()},
            keep_default_na=False,
            na_values={
                name: ["", "NaN"] if kind == "real" else [""] for name, kind in self.columns.items()
            },
            float_precision="round_trip",
        )
        for name in self._texts():
            bare = frame[name].str.replace(f"^{GUARD}", "", regex=True)
            frame[name] = bare.str.replace(SPELLING, _character, regex=True)
        return frame

    def to_polars(self) -> polars.DataFrame:
        import polars

        types = {"integer": polars.Int64, "real": polars.Float64, "text": polars.String}
        schema = {name: types[kind]() for name, kind in self.columns.items()}
        frame = polars.read_csv(self._file, schema=schema)
        bare = polars.col(self._texts()).str.strip_prefix(GUARD)
        return frame.with_columns(bare.str.replace_many(list(SPELLED), list(SPELLED.values())))

    def _texts(self) -> list[str]:
        return [name for name, kind in self.columns.items() if kind == "text"]
