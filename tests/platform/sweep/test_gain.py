import pytest

from rual_core.evaluation.intervals import SINGLE_CLUSTER, PairedDifference
from rual_platform.results import format_gain
from rual_platform.sweep.selection import summarize_gain

LOWER_SCORE = PairedDifference(-0.2, -0.3, -0.1, distinguishable=True)


@pytest.mark.parametrize(
    ("difference", "sign", "expected"),
    [
        (LOWER_SCORE, -1, "+0.2000 (95% interval +0.1000 to +0.3000), exceeds seed noise"),
        (LOWER_SCORE, 1, "-0.2000 (95% interval -0.3000 to -0.1000), is no gain"),
        (
            PairedDifference(0.02, -0.05, 0.09),
            1,
            "+0.0200 (95% interval -0.0500 to +0.0900), is no gain",
        ),
        (PairedDifference(0.5, reason=SINGLE_CLUSTER), 1, f"supports no claim. {SINGLE_CLUSTER}"),
    ],
)
def test_only_distinguishable_improvement_exceeds_noise(difference, sign, expected):
    assert expected in format_gain("test/metric", summarize_gain(difference, sign))
