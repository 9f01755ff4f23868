"""Run tracking in a real MLflow database, without Ray."""

import resource
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace

import pyarrow as pa
import pytest

from rual_core.config import make_config
from rual_core.data.catalog import load_manifest
from rual_core.errors import UserError
from rual_core.training.history import History
from rual_platform.execution.run_queue import FixedRunQueue
from rual_platform.runs.events import RunOutcome
from rual_platform.runs.spec import EvaluationSuite, RunSpec
from rual_platform.tracking import tracker as tracker_module
from rual_platform.tracking.predictions import StoredPredictions
from rual_platform.tracking.run_log import RunLogger
from rual_platform.tracking.tracker import Tracker


@pytest.fixture
def tracker():
    with Tracker() as tracker:
        yield tracker


def make_spec(seed):
    config = make_config("quick", {"model.name": "concat", "seed": seed})
    return RunSpec(config, load_manifest("demo"), "quick", 1, "cpu", "code")


def log_finished_run(tracker, spec, loss, score, *groups):
    """Log and return a run whose MAE and prediction equal `score` in each of `groups`."""
    table = pa.table({"id": ["a"], "group": ["v"], "label": [1.0], "prediction": [score]})
    metrics = {"train/loss": loss} | {f"{group}/mae": score for group in groups}
    tables = {group.replace("/", "-"): table for group in groups}
    outcome = RunOutcome(metrics, History([{"loss": loss}], 1), tables, ["node"])
    RunLogger(tracker, spec, None, {}).log_outcome(outcome)
    return tracker.find_run("key", spec.key)


def get_metric_and_prediction(tracker, run, case):
    run = tracker.get_run(run.info.run_id)
    predictions = StoredPredictions(tracker, run).load(case.replace("/", "-"))
    return run.data.metrics[f"{case}/mae"], predictions["prediction"][0].as_py()


def test_rescoring_adds_results_and_keeps_existing_ones(tracker):
    first_run = log_finished_run(tracker, make_spec(1), 0.5, 1.0, "test", "transcripts/asr")
    rescored_run = log_finished_run(
        tracker, make_spec(1), 0.5, 1.1, "test", "transcripts/asr", "erasure"
    )
    assert rescored_run.info.run_id == first_run.info.run_id
    assert get_metric_and_prediction(tracker, first_run, "test") == (1.0, 1.0)
    assert get_metric_and_prediction(tracker, first_run, "erasure") == (1.1, 1.1)
    # The transcript file may have changed.
    assert get_metric_and_prediction(tracker, first_run, "transcripts/asr") == (1.1, 1.1)


def test_retraining_with_different_loss_creates_new_run(tracker):
    old_run = log_finished_run(tracker, make_spec(2), 0.5, 1.0, "test", "erasure")
    queue = FixedRunQueue(tracker, [replace(make_spec(2), suites=EvaluationSuite.FORCE)], None)
    spec = queue.take_run()
    queue.on_run_end(spec)
    assert EvaluationSuite.TEST | EvaluationSuite.PROTOCOLS in spec.suites
    new_run = log_finished_run(tracker, spec, 0.6, 2.0, "test", "erasure")
    assert (
        get_metric_and_prediction(tracker, old_run, "test"),
        get_metric_and_prediction(tracker, new_run, "test"),
    ) == ((1, 1), (2, 2))
    assert new_run.data.metrics["epoch/loss"] == 0.6 and new_run.info.status == "FINISHED"
    assert (
        tracker.get_run(old_run.info.run_id).data.tags["retrained_as"] == new_run.data.tags["key"]
    )


def test_paginated_search_returns_each_run_once_during_inserts(tracker, monkeypatch):
    monkeypatch.setattr(tracker_module, "PAGE_SIZE", 2)
    run_ids = [
        tracker.open_run(f"page{index}", "", {"kind": "paged"}).info.run_id for index in range(5)
    ]
    search_results = tracker.search_runs("tags.kind = 'paged'")
    first_run = next(search_results)
    run_ids.append(tracker.open_run("late", "", {"kind": "paged"}).info.run_id)
    assert sorted(run.info.run_id for run in (first_run, *search_results)) == sorted(run_ids)


def test_note_over_mlflow_tag_limit_does_not_fail_run(tracker):
    spec = make_spec(3)
    source = spec.data.source.model_copy(update={"note": "long " * 5000})
    spec = replace(spec, data=spec.data.model_copy(update={"source": source}))
    assert (
        log_finished_run(tracker, spec, 0.5, 1.0, "test")
        .data.tags["data_provenance"]
        .startswith("Gen")
    )


def test_newer_mlflow_database_is_rejected_and_unmodified(empty_home):
    with Tracker():
        pass
    with closing(sqlite3.connect(empty_home / "mlflow.db")) as database:
        database.executescript(
            "update alembic_version set version_num = 'later'; pragma user_version = 1"
        )
        original_dump = list(database.iterdump())
        with pytest.raises(UserError, match="upgrade MLflow"), Tracker():
            pass
        assert list(database.iterdump()) == original_dump


@pytest.mark.parametrize("name", ["a?b", "a%20b"])
def test_home_with_sqlite_uri_characters_is_rejected(name, tmp_path, monkeypatch):
    monkeypatch.setenv("RUAL_HOME", str(tmp_path / name))
    with pytest.raises(UserError, match="Move RUAL_HOME"), Tracker():
        pass
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@contextmanager
def limit_file_size(byte_count):
    """Make writes beyond `byte_count` fail, to simulate a full disk without mount privileges."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_failed_database_write_raises_user_error_and_retry_succeeds(empty_home):
    def expect_error():
        return pytest.raises(UserError, match=r"^Cannot use .*mlflow\.db: disk I/O error\.")

    with expect_error(), limit_file_size(20_000), Tracker():  # while creating the schema
        pass
    assert not list(empty_home.glob("*mlflow.db*"))
    with expect_error(), Tracker() as tracker:  # while logging
        run_id = tracker.open_run("key", "name", {}).info.run_id
        with limit_file_size(0):
            tracker.log_metrics(run_id, [("loss", 1.0, 1)])
    tracker._alive_lock.release()  # simulate process exit
    with expect_error(), limit_file_size(0), Tracker():  # while marking that run KILLED
        pass
    with Tracker() as tracker:
        assert tracker.get_run(run_id).info.status == "KILLED"
