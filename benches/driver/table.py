"""A table's files and columns, and the statements that declare it."""

from collections.abc import Sequence
from dataclasses import dataclass

Columns = Sequence[Sequence[str]]


def declared(columns: Columns) -> str:
    return ", ".join(" ".join(column) for column in columns)


@dataclass(frozen=True)
class Table:
    location: str
    format: str = "json"
    name: str = "t"
    columns: Columns = (("id", "BIGINT"), ("dt", "STRING"))
    partitions: Columns = ()

    def plain(self) -> str:
        by = f"PARTITIONED BY ({declared(self.partitions)})" if self.partitions else ""
        head = f"CREATE EXTERNAL TABLE {self.name} ({declared(self.columns)}) {by}"
        return f"{head} STORED AS {self.format} LOCATION '{self.location}'"

    def cached(self) -> str:
        return f"{self.plain()} TBLPROPERTIES ('metadata.cache.mode' = 'manual')"

    def refreshed(self) -> str:
        return f"{self.cached()}; ALTER TABLE {self.name} REFRESH METADATA"

    def listing_table(self) -> str:
        """For stock DataFusion."""
        by = f"PARTITIONED BY ({', '.join(name for name, _ in self.partitions)})" if self.partitions else ""
        options = "OPTIONS ('format.has_header' 'false')" if self.format == "csv" else ""
        head = f"CREATE EXTERNAL TABLE {self.name} ({declared([*self.columns, *self.partitions])})"
        return f"{head} STORED AS {self.format} {by} LOCATION '{self.location}/' {options}"
