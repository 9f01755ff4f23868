"""The `rual` command. Heavy libraries are imported by the command that needs them."""

import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from rual_core.errors import UserError
from rual_platform.cli import data, prediction, results, score, sweep, training, ui
from rual_platform.cli.terminal import enable_progress_bars, stderr
from rual_platform.errors import RunsFailedError
from rual_platform.sources import find_excluded_path

app = typer.Typer(
    help="Experiments in robust multimodal sentiment analysis. Start with `rual reproduce --demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(data.app, name="data")
COMMANDS: dict[str, Callable[..., None]] = {
    "train": training.run_train_command,
    "evaluate": training.run_evaluate_command,
    "sweep": sweep.run_sweep_command,
    "reproduce": training.run_reproduce_command,
    "predict": prediction.run_predict_command,
    "export": prediction.run_export_command,
    "compare": results.run_compare_command,
    "report": results.run_report_command,
    "score": score.run_score_command,
    "ui": ui.run_ui_command,
}
for name, command in COMMANDS.items():
    app.command(name)(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(version("rual"))
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None: ...


def main() -> None:
    enable_progress_bars()
    try:
        app(prog_name="rual")
    except (UserError, OSError, RunsFailedError) as error:
        stderr.print(f"Error: {error}")
        if path := find_excluded_path(sys.argv[1:], str(error)):
            stderr.print(
                f"{path} is not among this job's files. Besides the code, `ray job submit` uploads "
                "only the YAML files in configs/ and search_spaces/ (see .rayignore). Move a YAML "
                "file there, or pass an absolute path that exists on the cluster."
            )
        sys.exit(1 if isinstance(error, RunsFailedError) else 2)
