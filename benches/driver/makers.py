"""Makes the data that needs a peer's own writer."""

import json
import sys
import uuid
from collections.abc import Callable
from pathlib import Path

import pyarrow
from deltalake import DeltaTable
from pyarrow import orc, parquet


def templates(folder: str) -> None:
    """A hundred files of one row in each columnar format."""
    for number in range(100):
        rows = pyarrow.table({"id": [number], "dt": ["xxx"]})
        parquet.write_table(rows, f"{folder}/{number}.parquet")
        orc.write_table(rows, f"{folder}/{number}.orc")


def delta_list(folder: str, files: str) -> None:
    """A checkpointed Delta table in which file `n` holds the id `n`. Only the log exists."""
    DeltaTable.create(folder, pyarrow.schema({"id": pyarrow.int64(), "dt": pyarrow.string()}))
    with Path(folder, "_delta_log", f"{1:020}.json").open("w") as log:
        for number in range(int(files)):
            bounds = {"id": number}
            stats = json.dumps({"numRecords": 1, "minValues": bounds, "maxValues": bounds, "nullCount": {"id": 0}})
            add = {"path": f"{uuid.uuid4().hex}.parquet", "partitionValues": {}, "size": 500, "stats": stats}
            print(json.dumps({"add": add | {"modificationTime": 1, "dataChange": True}}), file=log)
    DeltaTable(folder).create_checkpoint()


MAKERS: dict[str, Callable[..., None]] = {"templates": templates, "delta_list": delta_list}
MAKERS[sys.argv[1]](*sys.argv[2:])
