"""Running a user's recipe for several batches at once, so that they share their calls to actors.

A recipe is a plain function that waits for each hop. So each batch gets a thread, and once all of
them wait, their queries go to the partitions together.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from itertools import pairwise
from queue import SimpleQueue
from typing import TypeAlias, TypeVar

import numpy as np

from raysample.kernels.ragged import Ragged, offsets
from raysample.sampling.draws import Drawn, Query

Draw: TypeAlias = Callable[[Query], Drawn]
Result = TypeVar("Result")


def in_lockstep(draw: Draw, tasks: Sequence[Callable[[Draw], Result]]) -> list[Result]:
    """Each task's result. A query is for one edge type, and has no bans or sieve."""
    requests: SimpleQueue[tuple[Query, Future[Drawn]] | None] = SimpleQueue()  # None: one has ended
    answers: list[Future[Drawn]] = []
    is_over = False

    def draw_with_others(query: Query) -> Drawn:
        answers.append(answer := Future[Drawn]())
        if is_over:
            raise CancelledError
        requests.put((query, answer))
        return answer.result()

    with ThreadPoolExecutor(len(tasks), "recipe") as pool:
        try:
            results = [pool.submit(task, draw_with_others) for task in tasks]
            for result in results:
                result.add_done_callback(lambda _: requests.put(None))
            running = len(tasks)
            while waiting := list(filter(None, [requests.get() for _ in range(running)])):
                _answer(draw, waiting)
                running = len(waiting)
        finally:  # after an error here, no thread may wait on
            is_over = True
            for answer in answers:
                answer.cancel()
    return [result.result() for result in results]


def _answer(draw: Draw, waiting: list[tuple[Query, Future[Drawn]]]) -> None:
    alike = defaultdict(list)
    for query, answer in waiting:
        kind = query.fanouts.tobytes(), (query.nodes.sizes > 0).tobytes()
        alike[*kind, query.replace, query.shared].append((query, answer))
    for requests in alike.values():
        queries = [query for query, _ in requests]
        whole, bounds = draw(_joined(queries)), offsets([len(query.keys) for query in queries])
        for (start, stop), (_, answer) in zip(pairwise(bounds.tolist()), requests):
            ptr = whole.ptr[start : stop + 1]
            edges = (values[ptr[0] : ptr[-1]] for values in whole[1:])
            answer.set_result(type(whole)(ptr - ptr[0], *edges))


def _joined(queries: list[Query]) -> Query:
    nodes = np.concatenate([query.nodes.values for query in queries])
    return queries[0]._replace(
        nodes=Ragged(nodes, np.sum([query.nodes.ptr for query in queries], 0)),
        keys=np.concatenate([query.keys for query in queries]),
        latest=np.concatenate([query.latest for query in queries]),
        after=np.concatenate([query.after for query in queries]),
    )
