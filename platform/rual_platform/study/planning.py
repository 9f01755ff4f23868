"""From a study's scope to its runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rual_core.config import NO_ABLATION, SUBSET_PREFIX
from rual_core.data.catalog import list_imported_datasets, load_manifest, load_readable_manifests
from rual_core.data.manifest import Manifest
from rual_core.data.resolve import select_modalities
from rual_core.errors import UnsupportedDataError
from rual_platform.execution.executor import Executor
from rual_platform.log import logger
from rual_platform.runs.request import Request
from rual_platform.runs.spec import EvaluationSuite, RunSpec, make_run_spec
from rual_platform.study.scope import SUBJECT, StudyScope

BENCHMARK_NAMES = ("mosi", "mosei", "mvsa")
RunGroups = dict[str, list[RunSpec]]
"""One dataset's runs: the subject's by variant, and the others by model."""


@dataclass
class DatasetPlan:
    manifest: Manifest
    base_runs: dict[str, RunSpec] = field(default_factory=dict)
    """One run of each model that supports the dataset. The subject comes first."""
    exclusions: list[str] = field(default_factory=list)
    """Why the other requested models do not."""

    def plan_runs(self, scope: StudyScope) -> RunGroups:
        subject = self.base_runs[SUBJECT.name]
        # The paper's tables have no row for Eq. 13 as printed, and one modality has no UACCL.
        modalities = list(subject.data.modality_specs)
        skipped = {"eq13-as-printed", *(() if len(modalities) > 1 else ["no-uaccl"])}
        suites = EvaluationSuite.ALL_PROTOCOLS if scope.baselines else EvaluationSuite.REPORT
        if subject.data.media:
            suites |= EvaluationSuite.SIGNAL
        groups = {NO_ABLATION: replace(subject, suites=suites)}
        for name, overrides in SUBJECT.ablations.items():
            if scope.ablations and name not in skipped:
                config = subject.config.override(overrides)
                groups[name] = replace(subject, config=config, suites=EvaluationSuite.REPORT)
        for name in modalities if scope.ablations and len(modalities) > 1 else ():
            groups[SUBSET_PREFIX + name] = _make_unimodal_run(subject, name)
        for name, spec in self.base_runs.items():
            if name != SUBJECT.name:
                groups[name] = replace(spec, suites=suites)
        first_seed = subject.config.seed + bool(scope.search)  # a search favors its own seed
        seeds = range(first_seed, first_seed + scope.seeds)
        return {
            name: [replace(spec, config=spec.config.override({"seed": seed})) for seed in seeds]
            for name, spec in groups.items()
        }


def _make_unimodal_run(subject: RunSpec, modality: str) -> RunSpec:
    config = select_modalities(subject.config.override({"data.modalities": modality}), subject.data)
    spec = make_run_spec(config, subject.data, subject.profile, subject.workers, subject.device)
    return replace(spec, suites=EvaluationSuite.REPORT)


def load_study_manifests(names: Sequence[str]) -> list[Manifest]:
    """Load the named datasets, or every imported one. The report notes an absent benchmark."""
    imported = list_imported_datasets()
    if not names:
        return load_readable_manifests(imported, lambda error: logger.warning(f"Skipped: {error}"))
    present = [name for name in names if name in imported or name not in BENCHMARK_NAMES]
    return [load_manifest(name) for name in dict.fromkeys(present)]


def plan_dataset(
    executor: Executor, request: Request, manifest: Manifest, scope: StudyScope
) -> DatasetPlan:
    plan = DatasetPlan(manifest)
    for name in SUBJECT.name, *scope.baselines:
        try:
            plan.base_runs[name] = executor.resolve_run(request.with_model(name), manifest)
        except UnsupportedDataError as error:
            logger.warning(str(error))
            plan.exclusions.append(str(error))
    return plan
