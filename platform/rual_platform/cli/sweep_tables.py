"""A sweep's summary, for the terminal."""

from collections import Counter
from collections.abc import Mapping

from rual_platform.cli.terminal import make_table, stdout
from rual_platform.results import CandidateResult, SweepResult, TrialResult

MAX_PARETO_COLUMNS = 6


def print_sweep(result: SweepResult) -> None:
    best, keys = result.best, result.objectives
    state_counts = Counter(trial.state for trial in result.trials)
    states = ", ".join(f"{count} {state}" for state, count in state_counts.items())
    stdout.print(f"Trials on {result.data}: {states}.", result.provenance, sep="\n")
    if numbers := result.pareto_front[:MAX_PARETO_COLUMNS]:
        stdout.print("\nThe Pareto front:")
        _print_columns({f"trial {number}": result.trials[number] for number in numbers}, keys)
    stdout.print(f"\nThe candidates, as means of seeds {', '.join(map(str, best.seeds))}:")
    candidates = {
        result.start if candidate.trial is None else f"trial {candidate.trial}": candidate
        for candidate in result.finalists
    }
    _print_columns(candidates, [*keys, f"test/{keys[0].partition('/')[2]}"])
    for key, importances in result.importance.items():
        values = ", ".join(f"{name} {value:.2f}" for name, value in importances.items())
        stdout.print(f"Importance for {key}: {values}")
    stdout.print(*result.format_verdict(), sep="\n")
    stdout.print(f"Configurations that this sweep has scored on test: {result.scored_on_test}.")
    stdout.print(f"\nRetrain it: {best.command}", f"run_id: {result.run_id}", sep="\n")


def _print_columns(entries: Mapping[str, CandidateResult | TrialResult], keys: list[str]) -> None:
    columns = [
        {
            name: f"{value:.4g}" if isinstance(value, float) else value
            for name, value in entry.params.items()
        }
        | {key: entry.metrics.get(key, "") for key in keys}
        for entry in entries.values()
    ]
    rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    stdout.print(make_table(["", *entries], rows), soft_wrap=False)
