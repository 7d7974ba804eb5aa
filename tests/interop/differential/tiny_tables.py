"""Tables of a few rows, so that empty inputs, NULLs and ties are common, in each way that the shell can store them."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

from .kinds import Value
from .tables import WRITERS, Definition, analyze, create_temporary
from .values import Column, Data

MAX_FILES = 4
# Table 0 exists as temporary0, plain0 and so on, and a query calls it @T0.
STORAGES = ("temporary", "plain", "analyzed", "compacted")


def random_values(rng: Random, column: Column, rows: int) -> list[Value]:
    """Some columns have one value or no NULLs, which statistics reveal to the optimizer."""
    pool = rng.sample(column.pool, rng.choice([1, 3, 4, len(column.pool), len(column.pool)]))
    null_share = rng.choice([0, 0, 0, 0.15, 0.15, 0.15, 0.3, 0.3, 0.6, 1])
    return [None if rng.random() < null_share else rng.choice(pool) for _ in range(rows)]


def store(rng: Random, parent: Path, number: int, columns: list[Column], data: Data) -> list[str]:
    """Writes a table's files. Gives the statements that define it in each way but the temporary."""
    rows = len(data[columns[0].name])
    definition = Definition(f"data{number}", rng.choice(["PARQUET", "PARQUET", "ORC"]), columns)
    folder = parent / definition.location
    folder.mkdir()
    # Two cuts may fall together, which leaves a file with no rows.
    cuts = sorted(rng.randint(0, rows) for _ in range(rng.randrange(MAX_FILES)))
    for file, (start, end) in enumerate(zip([0, *cuts], [*cuts, rows], strict=True)):
        part = {name: values[start:end] for name, values in data.items()}
        WRITERS[definition.file_format](rng, folder / f"{file}.data", columns, part)
    return [
        definition.create(f"plain{number}"),
        *definition.create_cached(f"analyzed{number}"),
        analyze(f"analyzed{number}"),
        *definition.create_cached(f"compacted{number}"),
        f"CALL system.rewrite_data_files(table => 'compacted{number}', options => map('min-input-files', 1))",
    ]


def create_temporaries(tables: Sequence[Data]) -> list[str]:
    return [create_temporary(f"temporary{number}", f"plain{number}") for number in range(len(tables))]
