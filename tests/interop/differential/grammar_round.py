"""A round of freely composed queries, judged by DuckDB, by another storage and by our plan without the optimizers."""

from dataclasses import replace
from typing import ClassVar

from .grammar.judges import OPTIMIZERS_OFF, DuckDb, Mct, Result, excuse, needs_optimizer, symptom
from .grammar.mismatch import INLINE, Mismatch, create_all
from .grammar.schema import COLUMNS, ID
from .grammar.selects import Selects
from .grammar.tree import Node
from .round import Round
from .tiny_tables import STORAGES, create_temporaries, random_values, store
from .values import Data

QUERIES = 200
# The first table always has rows, and the last often has none, because most deep queries would have none otherwise.
ROW_COUNTS = ((6, 8, 10), (3, 5, 8), (0, 1, 2, 4, 6, 8))
# Longer queries are slow to plan and to shrink, and seldom have rows.
MAX_CHARACTERS = 1500
# An answer with no rows is common, and shows little.
KEPT_SHARE_OF_EMPTY = 0.25


class GrammarRound(Round):
    max_printed_mismatches = QUERIES
    # These last for all the rounds of a run.
    seen_queries: ClassVar[set[int]] = set()
    seen_errors: ClassVar[set[str]] = set()

    def play(self) -> None:
        self.tables = [self._random_table(self.rng.choice(counts)) for counts in ROW_COUNTS]
        folder = self.shell.folder
        self.require([sql for n, data in enumerate(self.tables) for sql in store(self.rng, folder, n, COLUMNS, data)])
        if self.mismatches:
            return
        self.judge = DuckDb(INLINE, create_all(dict(enumerate(self.tables))))
        first, second = (self._mct(storage) for storage in self.rng.sample(STORAGES, 2))
        answers = self._check_with_duckdb(first, self._queries())
        answers = self._check_other_storage(second, first, answers)
        self._check_without_optimizers(first, answers)

    def _random_table(self, rows: int) -> Data:
        data = {column.name: random_values(self.rng, column, rows) for column in COLUMNS if column is not ID}
        return {ID.name: self.rng.sample(range(rows), rows)} | data

    def _mct(self, storage: str) -> Mct:
        return Mct(self.shell, storage, create_temporaries(self.tables) if storage == "temporary" else [])

    def _queries(self) -> dict[Node, Result]:
        """Each comes with DuckDB's result."""
        selects = Selects(self.rng, len(self.tables))
        truths: dict[Node, Result] = {}
        while len(truths) < QUERIES:
            query = selects.statement()
            may_be_empty = self.rng.random() < KEPT_SHARE_OF_EMPTY
            if len(query.sql()) <= MAX_CHARACTERS and ((truth := self.judge.ask(query)) or may_be_empty):
                truths[query] = truth
        fresh = {hash(query.sql()) for query in truths} - self.seen_queries
        self.seen_queries.update(fresh)
        self.counts["distinct queries"] += len(fresh)
        return truths

    def _check_with_duckdb(self, subject: Mct, truths: dict[Node, Result]) -> dict[Node, Result]:
        """Gives the answers against which nothing was found."""
        answers: dict[Node, Result] = {}
        for (query, truth), got in zip(truths.items(), subject.run(list(truths)), strict=True):
            if isinstance(got, str) and (reason := excuse(query, got)):
                self.counts[reason] += 1
                continue
            self.counts["refused by DuckDB" if isinstance(truth, str) else "against DuckDB"] += 1
            if found := symptom(query, got, truth):
                if isinstance(got, str) or self.judge.confirms(query, truth):
                    self._show(Mismatch(query, found, subject, self.judge), "against DuckDB")
                    continue
                self.counts["where DuckDB disagrees with itself"] += 1
            if not isinstance(got, str):
                self.counts["with rows"] += bool(got)
                answers[query] = got
        return answers

    def _check_other_storage(self, subject: Mct, reference: Mct, answers: dict[Node, Result]) -> dict[Node, Result]:
        agreed = {}
        for (query, expected), got in zip(answers.items(), subject.run(list(answers)), strict=True):
            self.counts["on a second storage"] += 1
            if found := symptom(query, got, expected):
                self._show(Mismatch(query, found, subject, self.judge, reference), f"against {reference.tables} tables")
            else:
                agreed[query] = expected
        return agreed

    def _check_without_optimizers(self, subject: Mct, answers: dict[Node, Result]) -> None:
        # Workers would bring back the partitions.
        reference = Mct(replace(self.shell, workers=[]), subject.tables, [*subject.setup, *OPTIMIZERS_OFF])
        queries = [query for query in answers if not needs_optimizer(query)]
        self.counts["that need the optimizer"] += len(answers) - len(queries)
        for query, expected in zip(queries, reference.run(queries), strict=True):
            self.counts["that need the optimizer" if isinstance(expected, str) else "against no optimizers"] += 1
            if found := symptom(query, answers[query], expected):
                self._show(Mismatch(query, found, subject, self.judge, reference), "against the unoptimized plan")

    def _show(self, mismatch: Mismatch, judged_by: str) -> None:
        self.counts["mismatches"] += 1
        # One cause often fails many queries, so only a run's first with each error is shrunk and printed.
        if mismatch.symptom in self.seen_errors:
            self.counts["of them repeated errors"] += 1
            subject = mismatch.subject
            self.save(mismatch.symptom, [], subject.sql(mismatch.query), subject.setup)
            return
        mismatch = mismatch.reduced(self.tables)
        got, expected = mismatch.results()
        if isinstance(got, str):
            self.seen_errors.add(mismatch.symptom)
        subject = mismatch.subject
        self.report(f"{mismatch.symptom}, {judged_by}", subject.sql(mismatch.query), got, expected, subject.setup)
