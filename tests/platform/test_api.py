"""The Python API, from the example notebook's kernel, on real Ray and MLflow."""

import json
from textwrap import dedent

import nbformat
import pytest
from commands import ROOT, is_loopback, monitor_process, wait_for_exit

from rual_platform import UserError, load_results, run_sweep, train_model

TEMPERATURE = "softmax_fusion.temperature"
FIRST_CELL = "import ray  # RUAL's own Ray must still stay on loopback"
LAST_CELLS = [
    """
    import json, os, signal, threading, time
    from pathlib import Path

    from rual_core.prediction import Predictor
    from rual_platform import export_run
    from rual_platform.execution.local_ray import start_local_ray

    options = {"profile": "quick", "overrides": OVERRIDES}
    observed = {
        "run": run.model_dump(),
        "sweep": sweep.model_dump(),
        "rows": json.loads(results.to_json(orient="records", date_format="iso")),
        "rerun_id": train_model(DATA, SoftmaxFusion, **options).run_id,
        "is_ray_left_running": ray.is_initialized(),
        "ray_variables": [name for name in os.environ if name.startswith("RAY_AUTH")],
        "predictions": Predictor(export_run(run, "export")).predict([{"text": "good"}]),
    }
    """,
    """
    def interrupt_training():
        while not list(Path(os.environ["RUAL_HOME"]).glob("runs/*/resume.safetensors")):
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)

    start_local_ray(num_cpus=1, log_to_driver=False)  # as a user's own ray.init()
    job_id = ray.get_runtime_context().get_job_id()
    threading.Thread(target=interrupt_training, daemon=True).start()
    endless = OVERRIDES | {"train.epochs": 100_000, "train.patience": 100_000}
    try:
        train_model(DATA, SoftmaxFusion, profile="quick", overrides=endless)
    except KeyboardInterrupt:
        observed["was_interrupted"] = True
    """,
    # This cell would wait forever if the interrupted call still held the only CPU.
    """
    observed["shared_jobs_sweep"] = run_sweep(
        space, DATA, SoftmaxFusion, trials=8, top=1, seeds=2, prune=True, runs_per_job=3, **options
    ).model_dump()
    observed["is_same_ray_job"] = ray.get_runtime_context().get_job_id() == job_id
    ray.shutdown()
    Path("observed.json").write_text(json.dumps(observed))
    """,
]


@pytest.fixture(scope="module")
def notebook_hosts(rual, text_encoder):
    """Execute the example with extra cells. Return the hosts that its processes listened on."""
    notebook = nbformat.read(ROOT / "examples/own_model.ipynb", as_version=4)
    parameters = next(cell for cell in notebook.cells if cell.metadata.get("tags"))
    parameters.source += f"\nOVERRIDES['text.encoder'] = {str(text_encoder)!r}"
    first, *last = (nbformat.v4.new_code_cell(dedent(cell)) for cell in (FIRST_CELL, *LAST_CELLS))
    notebook.cells = [first, *notebook.cells, *last]
    nbformat.write(notebook, rual.cwd / "example.ipynb")
    process = rual.start("--inplace", "--timeout", 300, "example.ipynb", program="jupyter-execute")
    listening_hosts, _, _ = monitor_process(process)
    wait_for_exit(process)
    return listening_hosts


@pytest.fixture(scope="module")
def observed(notebook_hosts, rual):
    return json.loads((rual.cwd / "observed.json").read_text())


def test_notebook_plots_its_results(notebook_hosts, rual):
    cells = nbformat.read(rual.cwd / "example.ipynb", as_version=4).cells
    plot_cell = next(cell for cell in cells if "plot.scatter" in cell.source)
    displayed = [(cell, output) for cell in cells for output in cell.get("outputs", ())]
    displayed = [item for item in displayed if item[1].output_type == "display_data"]
    assert [(cell, "image/png" in output.data) for cell, output in displayed] == [(plot_cell, True)]


def test_own_ray_stays_on_loopback_and_leaves_no_state(notebook_hosts, observed):
    assert notebook_hosts and all(map(is_loopback, notebook_hosts))
    assert not observed["is_ray_left_running"] and not observed["ray_variables"]


def test_cell_model_is_reused_and_exported(observed):
    assert observed["rerun_id"] == observed["run"]["run_id"]
    assert observed["run"]["config"][TEMPERATURE] == 1.0
    assert -3 <= observed["predictions"][0]["prediction"] <= 3


def test_results_have_one_row_per_training_run(observed):
    rows = {row["run_id"]: row for row in observed["rows"]}
    trials, finalists = observed["sweep"]["trials"], observed["sweep"]["finalists"]
    expected_ids = {observed["run"]["run_id"], *(trial["run_id"] for trial in trials)}
    expected_ids |= {run_id for finalist in finalists for run_id in finalist["run_ids"]}
    assert rows.keys() == expected_ids and len(rows) == len(observed["rows"])
    for trial in trials:
        row = rows[trial["run_id"]]
        expected = trial["params"][TEMPERATURE], trial["metrics"]["valid/mae"]
        assert (row[TEMPERATURE], row["valid/mae"]) == pytest.approx(expected)
        assert row["test/mae"] is None
    assert len({trial["metrics"]["valid/mae"] for trial in trials}) == 8


def test_connected_ray_is_used_and_survives_interrupt(observed):
    assert observed["was_interrupted"] and observed["is_same_ray_job"]


def test_runs_that_share_a_job_equal_single_runs(observed):
    pairs = zip(observed["sweep"]["trials"], observed["shared_jobs_sweep"]["trials"], strict=True)
    states = set()
    for single, shared in pairs:
        states.add(shared["state"])
        assert shared["params"] == single["params"]
        if shared["state"] == "complete":
            assert shared["metrics"]["valid/mae"] == single["metrics"]["valid/mae"]
    assert states == {"complete", "pruned"}


def test_results_of_empty_home_have_columns(empty_home):
    results = load_results()
    assert results.empty and {"run_id", "model", "seed"} < set(results.columns)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: train_model("demo", dict), "must subclass Model"),
        (lambda: train_model("demo", seed=1, overrides={"seed": 2}), "given twice"),
        (lambda: train_model("demo", workers=0), "at least 1"),
        (lambda: run_sweep({"loss.tao": {"low": 0, "high": 1}}, "demo"), "'loss.tau'"),
        (lambda: run_sweep("paper", "demo", trials=0), "trials must be"),
    ],
)
def test_invalid_argument_raises_user_error(call, message):
    with pytest.raises(UserError, match=message):
        call()
