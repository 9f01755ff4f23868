"""Workflows: generators that describe a command's stages, so that one Tuner can execute them all.

A workflow yields the queues that it is waiting for, and is resumed at every step of the Tuner.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing

from rual_platform.errors import Failures
from rual_platform.execution.run_queue import RunQueue

type Workflow[T] = Generator[list[RunQueue], None, T]


def drain_queue(queue: RunQueue) -> Workflow[Failures]:
    """Wait until all of the queue's runs have ended."""
    while queue.waiting_count or queue.active_count:
        yield [queue]
    return queue.failures


def run_concurrently[T](workflows: Sequence[Workflow[T]]) -> Workflow[list[T]]:
    """Advance the workflows side by side, and return their results in order."""
    results: dict[int, T] = {}
    with ExitStack() as stack:
        pending = dict(enumerate(stack.enter_context(closing(item)) for item in workflows))
        while pending:
            queues: list[RunQueue] = []
            for index, workflow in list(pending.items()):
                try:
                    queues += next(workflow)
                except StopIteration as stop:
                    results[index] = stop.value
                    del pending[index]
            if queues:
                yield queues
    return [results[index] for index in range(len(workflows))]
