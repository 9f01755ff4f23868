"""A run's metrics, for the terminal."""

from collections.abc import Iterator, Mapping

from rich.table import Table

from rual_platform.cli.terminal import make_table


def make_metric_tables(metrics: Mapping[str, float]) -> Iterator[Table]:
    """Yield the main scores with a row for each case, then modality weights and uncertainty."""
    scores: dict[str, dict[str, float]] = {"valid": {}, "test": {}}
    weights: dict[str, dict[str, float]] = {}
    uncertainty: dict[str, dict[str, dict[str, float]]] = {
        group: {} for group in ("uncertainty", "calibration", "detection")
    }
    for key, value in metrics.items():
        case, _, rest = key.rpartition("/")
        name, _, sigma = rest.partition("_at_")
        if name in ("acc", "acc2", "f1", "acc2_non0", "f1_non0", "acc3", "acc7", "mae"):
            prefix = "σ=" if case.startswith("noise/") else "at "
            scores.setdefault(f"{case} {prefix}{sigma}" if sigma else case, {})[name] = value
        elif case.startswith("weights/"):
            weights.setdefault(name, {})[case] = value
        elif (group := case.partition("/")[0]) in uncertainty and not sigma:
            uncertainty[group].setdefault(case, {})[name] = value
    for rows in filter(None, [scores, weights, *uncertainty.values()]):
        columns = list(dict.fromkeys(name for row in rows.values() for name in row))
        cells = ([label, *(row.get(name, "") for name in columns)] for label, row in rows.items())
        yield make_table(["", *columns], cells)
