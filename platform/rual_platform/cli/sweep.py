"""`rual sweep`."""

from typing import Annotated

from typer import Argument, Option

from rual_platform import api
from rual_platform.cli import options
from rual_platform.cli.sweep_tables import print_sweep
from rual_platform.cli.terminal import print_json


def run_sweep_command(
    space: Annotated[
        str, Argument(help="A YAML file, or one of: paper, wide, robust, common, plus.")
    ],
    data: options.Data,
    trials: Annotated[
        int, Option(min=1, max=10_000, help="Raise it later to extend the sweep.")
    ] = 40,
    prune: Annotated[bool, Option("--prune", help="Stop weak trials early, with ASHA.")] = False,
    top: Annotated[int, Option(min=1, max=100, help="Trials that become candidates.")] = 3,
    seeds: Annotated[int, Option(min=2, max=100, help="Fresh seeds for each candidate.")] = 3,
    model: options.Model = None,
    profile: options.Profile = None,
    variant: options.Variant = "full",
    seed: options.Seed = None,
    config: options.ConfigFile = None,
    settings: options.Settings = None,
    workers: options.Workers = 1,
    gpus: options.Gpus = None,
    parallel: options.Parallel = None,
    storage: options.Storage = None,
    json: options.Json = False,
) -> None:
    """Search on validation data, then score the winner and the paper's values on test."""
    result = api.run_sweep(
        space,
        data,
        model,
        trials=trials,
        prune=prune,
        top=top,
        seeds=seeds,
        profile=profile,
        variant=variant,
        seed=seed,
        overrides=options.parse_settings(settings),
        config=config,
        workers=workers,
        gpus=gpus,
        parallel=parallel,
    )
    if json:
        print_json(result.model_dump(exclude_unset=True))
    else:
        print_sweep(result)
