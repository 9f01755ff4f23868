"""Reports the progress of a command's runs to the logger."""

from collections.abc import Mapping

from rual_platform.log import Progress, ThrottledLogger, end_progress, logger, update_progress

SUMMARY_METRICS = "acc", "acc2", "f1", "acc2_non0", "mae"
ALL_RUNS = "runs"


def format_validation_metrics(metrics: Mapping[str, float], prefix: str) -> str:
    names = [name for name in SUMMARY_METRICS if prefix + name in metrics]
    return "valid " + ", ".join(f"{name} {metrics[prefix + name]:.3f}" for name in names)


class ProgressReporter:
    def __init__(self) -> None:
        self._ended_count = self._total_count = 0
        self._progress_logger = ThrottledLogger()

    def set_remaining_count(self, remaining_count: int) -> None:
        """The total grows when a workflow reaches its next stage."""
        self._total_count = self._ended_count + remaining_count
        if self._total_count > 1:
            update_progress(ALL_RUNS, ALL_RUNS, self._ended_count, self._total_count)

    def report_task(self, key: str, description: str, completed: int, total: int) -> None:
        progress = Progress(key, description, completed, total)
        self._progress_logger.log(f"{description}, {completed} of {total}", progress)

    def report_epoch(self, number: int, record: Mapping[str, float]) -> None:
        if self._total_count == 1:
            metrics = format_validation_metrics(record, "valid_")
            self._log_line(f"epoch {number}: loss {record['loss']:.3f}, {metrics}")

    def report_end(self, key: str, message: str) -> None:
        end_progress(key)
        self._ended_count += 1
        if self._total_count > 1:
            self._log_line(f"[{self._ended_count}/{self._total_count}] {message}")

    def close(self) -> None:
        end_progress(ALL_RUNS)

    def _log_line(self, message: str) -> None:
        logger.info(message)
        self._progress_logger = ThrottledLogger()
