"""A study's finished runs, grouped by dataset and variant."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from urllib.parse import quote, urlencode

import pyarrow as pa
from mlflow.entities import Run

from rual_core.config import NO_ABLATION, SUBSET_PREFIX, Config
from rual_core.data.manifest import Manifest
from rual_core.registry.builtin import RUAL
from rual_platform.log import logger
from rual_platform.runs.spec import EvaluationSuite
from rual_platform.tracking.data_status import format_replaced_warning, get_data_status
from rual_platform.tracking.predictions import StoredPredictions
from rual_platform.tracking.run_log import get_run_config, is_finished
from rual_platform.tracking.study import Study, load_study
from rual_platform.tracking.tracker import Tracker

RUAL_VARIANTS = NO_ABLATION, *RUAL.ablations


@dataclass(frozen=True)
class RunGroup:
    """The runs of one variant on one dataset, one per seed."""

    data: Manifest
    variant: str
    runs: list[Run]
    planned_run_count: int
    load_predictions: Callable[[str], list[pa.Table]]
    """Loads each run's predictions for a case. The list is empty unless all runs have them."""

    @property
    def anchor(self) -> str:
        return f"runs-{self.data.name}-{self.variant}"

    def describe_run(self, run: Run) -> str:
        metrics, name = run.data.metrics, self.data.metrics[0]
        scores = [
            f"{split} {metrics[key]:.1%}"
            for split in ("valid", "test")
            if (key := f"{split}/{name}") in metrics
        ]
        epochs = f"best epoch {metrics['train/best_epoch']:.0f} of {metrics['train/epochs']:.0f}"
        return f"seed {run.data.params['seed']}, {epochs}, {name} {', '.join(scores)}"

    def get_metric_values(self, key: str) -> list[float]:
        return [run.data.metrics[key] for run in self.runs if key in run.data.metrics]


@dataclass(frozen=True)
class DataResults:
    manifest: Manifest
    groups: dict[str, RunGroup]
    exclusion_notes: list[str]
    is_replaced: bool = False
    """Whether the dataset's name now refers to other data."""

    @property
    def variants(self) -> dict[str, RunGroup]:
        """The groups of the full RUAL model and its ablations."""
        return {name: group for name, group in self.groups.items() if name in RUAL_VARIANTS}

    @property
    def unimodal_groups(self) -> dict[str, RunGroup]:
        """RUAL's groups that read one modality, by that modality."""
        groups = {
            name: self.groups.get(SUBSET_PREFIX + name) for name in self.manifest.modality_specs
        }
        return {name: group for name, group in groups.items() if group}

    @property
    def models(self) -> list[RunGroup]:
        """The group of the full RUAL model, then those of the other models."""
        own_groups = [*self.variants.values(), *self.unimodal_groups.values()]
        own_names = {group.variant for group in own_groups}
        return [self.full, *(self.groups[name] for name in self.groups if name not in own_names)]

    @property
    def full(self) -> RunGroup:
        return self.groups["full"]

    @property
    def config(self) -> Config | None:
        return get_run_config(self.full.runs[0]) if self.full.runs else None

    @property
    def label(self) -> str:
        """The dataset name, with a suffix if it could be mistaken for a benchmark or other data."""
        source, name = self.manifest.source, self.manifest.name + " (replaced)" * self.is_replaced
        if source.origin == "generated":
            return f"{name} (generated)"
        return f"{name} (not the benchmark)" if self.manifest.is_stand_in else name


@dataclass(frozen=True)
class StudyResults:
    study_id: str
    study: Study
    datasets: list[DataResults]
    url: str
    """The URL of the experiment in the MLflow UI."""

    @property
    def groups(self) -> list[RunGroup]:
        return [group for data in self.datasets for group in data.groups.values()]

    def get_charts_url(self, run: Run) -> str:
        """Return the MLflow chart URL for runs with `run`'s data, profile and numerics version."""
        filters = (
            f"tags.{tag} = '{run.data.tags[tag]}'"
            for tag in ("data_fingerprint", "profile", "numerics_version")
            if tag in run.data.tags
        )
        query = {
            "workflowType": "machine_learning",
            "compareRunsMode": "CHART",
            "searchFilter": " and ".join(filters),
        }
        return f"{self.url}/runs?{urlencode(query, quote_via=quote)}"


def _load_predictions(run_predictions: list[StoredPredictions], case: str) -> list[pa.Table]:
    return (
        [predictions.load(case) for predictions in run_predictions]
        if all(case in predictions.cases for predictions in run_predictions)
        else []
    )


def load_study_results(tracker: Tracker, study_id: str | None) -> StudyResults:
    parent, study = load_study(tracker, study_id)
    children = tracker.get_children(parent.info.run_id)
    datasets = []
    for data in study.datasets:
        groups = {}
        for variant, keys in data.keys.items():
            candidates = (children.get(key) or tracker.find_run("key", key) for key in keys)
            runs = [run for run in candidates if run and is_finished(run, EvaluationSuite.REPORT)]
            load_predictions = cache(
                partial(_load_predictions, [StoredPredictions(tracker, run) for run in runs])
            )
            groups[variant] = RunGroup(data.manifest, variant, runs, len(keys), load_predictions)
        name, fingerprint = data.manifest.name, data.manifest.fingerprint
        if is_replaced := get_data_status(name, fingerprint) == "replaced":
            logger.warning(format_replaced_warning(name, fingerprint))
        datasets.append(DataResults(data.manifest, groups, data.left_out, is_replaced))
    return StudyResults(parent.info.run_id, study, datasets, tracker.get_experiment_url())
