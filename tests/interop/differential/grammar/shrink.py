"""Cuts a query down for as long as it still shows a fault.

A cut may leave a name undefined. DuckDB then refuses the query, so it shows no fault and the cut is not kept.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from .expressions import text
from .schema import LITERALS
from .tree import EMPTY, Node

# Several candidates share one start of the shell.
BATCH_SIZE = 8
MAX_BATCHES = 120

# Gives the first of the queries that shows the fault.
FindFailing = Callable[[Sequence[Node]], Node | None]


def shrink(query: Node, find_failing: FindFailing) -> Node:
    tried: set[tuple[object, ...]] = set()
    has_shrunk = False
    for _ in range(MAX_BATCHES):
        length = len(query.sql())
        untried = {cut: smaller for cut, smaller in cuts(query) if cut not in tried}
        sizes = {cut: len(smaller.sql()) for cut, smaller in untried.items()}
        batch = sorted((cut for cut in untried if sizes[cut] < length), key=sizes.__getitem__)[:BATCH_SIZE]
        if not batch:
            if not has_shrunk:
                break
            # A cut that failed may succeed now that others were made.
            tried.clear()
            has_shrunk = False
            continue
        candidates = [untried[cut] for cut in batch]
        failing = find_failing(candidates)
        tried.update(batch[: candidates.index(failing) + 1] if failing else batch)
        if failing:
            query = failing
            has_shrunk = True
    return query


def cuts(query: Node) -> Iterator[tuple[tuple[object, ...], Node]]:
    """Each smaller query, after a name for its cut that lasts while other parts of the query change."""
    nodes = list(dict.fromkeys(query.walk()))
    for node in nodes:
        if node.is_query and node is not query:
            yield ("alone", node), node
        for substitute in substitutes(node):
            yield (node, substitute.sql()), replaced(query, {node: substitute})
    # A column leaves the lists that define it or sort by it. Any other use stays, to be refused.
    items = [item for node in nodes if node.separator is not None for item in node.children]
    for number in sorted({item.column_number for item in items if item.column_number}):
        yield ("column", number), replaced(query, {item: EMPTY for item in items if item.column_number == number})


def substitutes(node: Node) -> list[Node]:
    found = [node.children[position] for position in node.stand_ins]
    if node.is_optional:
        found.append(EMPTY)
    if node.type and node.children:
        found += [text(LITERALS[node.type][0], node.type), *nearest_of_same_type(node, node)]
    return found


def nearest_of_same_type(expression: Node, within: Node) -> Iterator[Node]:
    for child in within.children:
        if child.type == expression.type:
            yield child
        elif not child.is_query:
            yield from nearest_of_same_type(expression, child)


def replaced(root: Node, changes: dict[Node, Node]) -> Node:
    """Keeps the nodes that don't change, and shares each new node among all the places of the old one."""
    if root not in changes:
        children = tuple(replaced(child, changes) for child in root.children)
        changes[root] = root if children == root.children else replace(root, children=children)
    return changes[root]
