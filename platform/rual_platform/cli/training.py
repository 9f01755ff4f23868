"""`rual train`, `evaluate` and `reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rual_platform import api
from rual_platform.cli import options
from rual_platform.cli.results import print_report_path
from rual_platform.cli.run_tables import make_metric_tables
from rual_platform.cli.terminal import print_json, stdout
from rual_platform.errors import RunsFailedError
from rual_platform.results import RunResult


def run_train_command(
    data: options.Data,
    model: options.Model = None,
    profile: options.Profile = None,
    variant: options.Variant = "full",
    seed: options.Seed = None,
    config: options.ConfigFile = None,
    settings: options.Settings = None,
    workers: options.Workers = 1,
    gpus: options.Gpus = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Train one run on Ray, and score its best epoch."""
    result = api.train_model(
        data,
        model,
        profile=profile,
        variant=variant,
        seed=seed,
        overrides=options.parse_settings(settings),
        config=config,
        workers=workers,
        gpus=gpus,
    )
    _print_run(result, json)


def run_evaluate_command(
    run_id: Annotated[str, Argument(help="The id that `rual train` printed.")],
    protocols: Annotated[
        bool, Option(help="Also the protocols that corrupt text, which encode it 11 more times.")
    ] = True,
    transcripts: Annotated[
        list[Path] | None,
        Option(help="A table of id and text to score instead of the test texts. Repeatable."),
    ] = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Score a run under noise and missing modalities."""
    _print_run(api.evaluate_run(run_id, protocols=protocols, transcripts=transcripts or []), json)


def run_reproduce_command(
    data: Annotated[
        list[str] | None, Option(help="Repeatable. [default: MOSI, MOSEI and all that is imported]")
    ] = None,
    demo: Annotated[
        bool, Option("--demo", help="Use the built-in generated data, by default with quick.")
    ] = False,
    profile: options.Profile = None,
    seeds: Annotated[int, Option(min=1, max=100, help="Runs of each variant.")] = 3,
    ablations: Annotated[bool, Option(help="Include the runs of Tables 5 and 6.")] = True,
    baselines: Annotated[bool, Option("--baselines", help="Rerun every other model too.")] = False,
    baseline: Annotated[
        list[str] | None, Option(metavar="MODEL", help="Rerun only this other model. Repeatable.")
    ] = None,
    search: Annotated[
        str | None, Option(metavar="SPACE", help="First tune each model on validation data.")
    ] = None,
    trials: Annotated[int, Option(min=1, max=10_000, help="Of each model's search.")] = 20,
    plan: Annotated[bool, Option("--plan", help="Show the plan and stop.")] = False,
    fetch: Annotated[bool, Option(help="Download MOSI and MOSEI if they are absent.")] = True,
    config: options.ConfigFile = None,
    settings: options.Settings = None,
    workers: options.Workers = 1,
    gpus: options.Gpus = None,
    parallel: options.Parallel = None,
    storage: options.Storage = None,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Run everything behind the paper's tables, and write the report."""
    result = api.reproduce_paper(
        data or [],
        demo=demo,
        profile=profile,
        seeds=seeds,
        ablations=ablations,
        baselines=baseline or baselines,
        search=search,
        trials=trials,
        plan=plan,
        fetch=fetch,
        overrides=options.parse_settings(settings),
        config=config,
        workers=workers,
        gpus=gpus,
        parallel=parallel,
        out=out,
    )
    print_report_path(result.report, json)
    if result.failures:
        raise RunsFailedError(result.failures)


def _print_run(result: RunResult, json: bool) -> None:
    if json:
        print_json(result.model_dump(include={"run_id", "metrics"}))
        return
    stdout.print(f"{result.name}. {result.tags['data_provenance']}")
    for table in make_metric_tables(result.metrics):
        stdout.print(table)
    stdout.print(f"run_id: {result.run_id}")
