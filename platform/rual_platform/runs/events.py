"""What a worker reports about a run."""

from dataclasses import dataclass

import pyarrow as pa

from rual_core.training.history import History


@dataclass(frozen=True)
class RunOutcome:
    metrics: dict[str, float]
    history: History
    predictions: dict[str, pa.Table]
    placements: list[str]
    """Each worker's node, and its GPU if it had one."""


RunEvent = History | RunOutcome | Exception
"""A run reports its history at the start and after each epoch, then its outcome or its error."""
