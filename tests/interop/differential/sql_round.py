"""A round of SQL's corner cases in floats, constant columns, subqueries and set operations, over tiny tables."""

from .constants import Constants
from .floats import Floats
from .round import TRUTH, Round
from .set_operations import SetOperations
from .subqueries import Subqueries
from .tiny import COLUMNS, Expressions
from .tiny_tables import STORAGES, create_temporaries, random_values, store
from .values import Data, arrow_table

QUERIES = 100
ROW_COUNTS = (0, 1, 2, 4, 6, 8, 8, 10, 10, 12, 12, 12)


class SqlRound(Round):
    def play(self) -> None:
        rng = self.rng
        tables = [self.make_table(number) for number in range(rng.choice([2, 3]))]
        setup = create_temporaries(tables)
        for number, data in enumerate(tables):
            if not self.mismatches:
                self.check_scans([f"{storage}{number}" for storage in STORAGES], COLUMNS, data, setup)
        if self.mismatches:
            return
        expressions = Expressions(rng, len(tables))
        generators = [Subqueries(expressions).query] * 4 + [Constants(expressions).query] * 3
        generators += [Floats(expressions).query] * 2 + [SetOperations(expressions).query]
        self.check_on_tables([rng.choice(generators)() for _ in range(QUERIES)], STORAGES, setup)

    def make_table(self, number: int) -> Data:
        """Stores random rows in each way but the temporary, and in DuckDB."""
        rng = self.rng
        rows = rng.choice(ROW_COUNTS)
        data = {column.name: random_values(rng, column, rows) for column in COLUMNS}
        self.load_into_duckdb(arrow_table(COLUMNS, data), f"{TRUTH}{number}")
        self.require(store(rng, self.shell.folder, number, COLUMNS, data))
        return data
