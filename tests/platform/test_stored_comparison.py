"""`rual compare` and `rual report` on runs logged to real MLflow without training."""

import numpy as np
import pyarrow as pa
import pytest
from builders import make_mmsa_splits, write_pickle
from typer.testing import CliRunner

from rual_core.config import make_config
from rual_core.data.catalog import get_dataset_path, load_manifest
from rual_core.errors import UserError
from rual_core.evaluation.intervals import SINGLE_SEED
from rual_platform import compare_runs
from rual_platform.cli import app
from rual_platform.compare import VALIDATION_REASON
from rual_platform.report import write_report
from rual_platform.runs.spec import RunSpec
from rual_platform.tracking.predictions import StoredPredictions
from rual_platform.tracking.run_log import RunLogger
from rual_platform.tracking.study import Study, StudyData, open_study
from rual_platform.tracking.tracker import Tracker

VARIANTS = ["full", "no-usd"]


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.fixture
def import_dataset(empty_home, tmp_path):
    def import_dataset(train_size, name="posts"):
        path = write_pickle(tmp_path / "data.pkl", make_mmsa_splits((train_size, 3, 4)))
        invoke_cli("data", "import", path, "--name", name, "--replace")
        return load_manifest(name)

    return import_dataset


def log_runs(manifest, variants=VARIANTS, seeds=(0, 1)):
    """Return comma-separated run IDs per variant. Accuracy is 1 for `full` and 0 otherwise."""
    labels, groups = np.resize([1.0, -1.0], 40), []
    samples = {"id": np.arange(40).astype(str), "group": pa.nulls(40, pa.string()), "label": labels}
    with Tracker() as tracker:
        for variant in variants:
            table = pa.table(samples | {"prediction": labels if variant == "full" else -labels})
            run_ids = []
            for seed in seeds:
                config = make_config("quick", {"seed": seed}, variant)
                spec = RunSpec(config, manifest, "quick", 1, "cpu", "code")
                RunLogger(tracker, spec, None, {})
                run = tracker.find_run("key", spec.key)
                StoredPredictions(tracker, run).save({"valid": table, "test": table})
                tracker.log_metrics(
                    run.info.run_id, [("test/acc2_non0", float(variant == "full"), 0)]
                )
                tracker.end_run(run.info.run_id, "FINISHED")
                run_ids.append(run.info.run_id)
            groups.append(",".join(run_ids))
    return groups


def get_compared_ids(data):
    result = compare_runs(*VARIANTS, data=data)
    return [",".join(group.run_ids) for group in (result.reference, *result.comparisons)]


def test_dataset_name_selects_runs_on_current_data(import_dataset):
    old_ids = log_runs(import_dataset(6))
    new_manifest = import_dataset(7)
    for data in "posts", None:
        with pytest.raises(UserError, match="posts was replaced"):
            get_compared_ids(data)
    output = invoke_cli("compare", *old_ids)
    assert "posts was replaced" in output and "on posts (replaced)" in output
    assert compare_runs(*old_ids, data="posts").data_status == "replaced"

    new_ids = log_runs(new_manifest)
    assert get_compared_ids("posts") == get_compared_ids(None) == new_ids
    assert "replaced" not in invoke_cli("compare", *new_ids)
    with pytest.raises(UserError, match=r"different data or splits.*posts was replaced"):
        compare_runs(old_ids[0], new_ids[1])

    import_dataset(6, "archived")
    assert get_compared_ids("archived") == old_ids
    assert "on archived, test" in invoke_cli("compare", *VARIANTS, "--data", "archived")
    import_dataset(6)
    assert get_compared_ids("posts") == get_compared_ids(None) == old_ids


def test_absent_dataset_resolves_to_data_of_newest_run(import_dataset):
    log_runs(import_dataset(6))
    manifest = import_dataset(7)
    no_usd_ids = log_runs(manifest, ["no-usd"])
    get_dataset_path("posts").unlink()
    with pytest.raises(UserError, match="posts was replaced"):
        get_compared_ids("posts")
    full_ids = log_runs(manifest, ["full"])
    assert get_compared_ids("posts") == get_compared_ids(None) == full_ids + no_usd_ids
    assert manifest.fingerprint in invoke_cli("compare", *VARIANTS)


def test_significance_requires_two_seeds_and_test_split(import_dataset):
    full_ids, no_usd_ids = log_runs(import_dataset(6))
    single_id = no_usd_ids.split(",")[0]
    for group, case, reason in (
        (no_usd_ids, "test", None),
        (no_usd_ids, "valid", VALIDATION_REASON),
        (single_id, "test", SINGLE_SEED),
    ):
        (difference,) = compare_runs(full_ids, group.split(","), on=case).comparisons
        assert (difference.value, difference.reason) == (-1, reason)
        output = invoke_cli("compare", full_ids, group, "--on", case)
        assert difference.distinguishable == ("*" in output) == (reason is None)
    assert SINGLE_SEED in output
    assert '"low": null' in invoke_cli("compare", full_ids, single_id, "--json")


def test_report_flags_replaced_dataset(import_dataset, tmp_path):
    data = StudyData(manifest=import_dataset(6), keys={"full": []})
    with Tracker() as tracker:
        open_study(tracker, Study(profile="quick", seeds=1, datasets=[data]))
    page = write_report(None, tmp_path / "report").read_text()
    assert "replaced" not in page and SINGLE_SEED in page
    import_dataset(7)
    page = write_report(None, tmp_path / "report").read_text()
    assert "posts was replaced" in page and "posts (replaced)" in page
