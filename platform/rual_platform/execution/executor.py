"""A command's access to Ray and MLflow. Ray starts only if some run is unfinished."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from mlflow.entities import Run

from rual_core.data.manifest import Manifest
from rual_core.data.resolve import resolve_config
from rual_platform.errors import Failures
from rual_platform.execution.cluster import Cluster
from rual_platform.execution.run_queue import FixedRunQueue
from rual_platform.execution.workflow import Workflow, drain_queue
from rual_platform.runs.request import Request, Resources
from rual_platform.runs.spec import RunSpec, make_run_spec
from rual_platform.tracking.run_log import is_finished
from rual_platform.tracking.tracker import Tracker


@dataclass(frozen=True)
class Executor:
    cluster: Cluster
    tracker: Tracker

    def resolve_run(self, request: Request, manifest: Manifest) -> RunSpec:
        hardware, workers = self.cluster.hardware, request.resources.workers
        config = resolve_config(request.make_config(manifest), manifest, hardware.precision)
        return make_run_spec(config, manifest, request.profile, workers, hardware.device)

    def partition_runs(self, specs: Iterable[RunSpec]) -> tuple[list[RunSpec], list[Run]]:
        """Return the specs that are unfinished, and the runs of the others."""
        unfinished, finished = [], []
        for spec in specs:
            run = self.tracker.find_run("key", spec.key)
            if run and is_finished(run, spec.suites):
                finished.append(run)
            else:
                unfinished.append(spec)
        return unfinished, finished

    def finish_runs(self, specs: Iterable[RunSpec], parent_id: str | None) -> Workflow[Failures]:
        return self.resume_runs(*self.partition_runs(specs), parent_id)

    def resume_runs(
        self, unfinished: list[RunSpec], finished: list[Run], parent_id: str | None
    ) -> Workflow[Failures]:
        for run in finished:
            self.tracker.attach_to_parent(run, parent_id)
        with closing(FixedRunQueue(self.tracker, unfinished, parent_id)) as queue:
            return (yield from drain_queue(queue))

    def execute_workflow[T](
        self, workflow: Workflow[T], specs: Sequence[RunSpec], may_finetune: bool = False
    ) -> T:
        """Execute all of a command's runs on one Tuner.

        `specs` are those known in advance. They size every job, and their clips are encoded first.
        """
        with closing(workflow):
            try:
                next(workflow)
            except StopIteration as stop:
                result: T = stop.value
                return result
            finetune = may_finetune or any(spec.config.is_finetuned for spec in specs)
            placement = self.cluster.find_placement(finetune)
            from rual_platform.execution.runner import Runner  # Ray Tune is slow to import

            return Runner(self.cluster, placement, self.tracker, workflow).run_workflow(specs)


@contextmanager
def open_executor(resources: Resources) -> Iterator[Executor]:
    with Cluster(resources) as cluster, Tracker() as tracker:
        yield Executor(cluster, tracker)
