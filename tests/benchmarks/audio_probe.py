"""Compare our Whisper features with the stock ones, by ridge regression on MOSI's validation split.

Argument: the number of random training clips. It needs RUAL_TEST_DATA.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from plain_media import encode_audio
from scipy.stats import bootstrap, pearsonr
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from workloads import store_clip_subset

from rual_core.config import make_config
from rual_core.data.inputs import Inputs

RIDGE_ALPHA = 1000


def predict_validation(features, dataset):
    train, valid = dataset.get_rows("train"), dataset.get_rows("valid")
    features = StandardScaler().fit(features[train]).transform(features)
    return Ridge(RIDGE_ALPHA).fit(features[train], dataset.labels[train]).predict(features[valid])


def main():
    sizes = int(sys.argv[1]), None, 1
    dataset = store_clip_subset(Path(os.environ["RUAL_TEST_DATA"]), "clips", sizes)
    inputs = Inputs(dataset, make_config("quick", variant="only-audio"))
    fast = inputs.get_batch(np.arange(len(dataset.labels))).inputs["audio"].mean().numpy()
    stock_states = encode_audio(dataset.table["media"].to_pylist(), inputs.config.audio)
    stock = np.stack([states.mean(0) for states in stock_states])
    labels = dataset.labels[dataset.get_rows("valid")]
    predictions = [predict_validation(features, dataset) for features in (fast, stock)]
    fast_score, stock_score = (pearsonr(labels, values)[0] for values in predictions)
    print(f"Validation correlation: fast {fast_score:.3f}, stock {stock_score:.3f}")
    interval = bootstrap(
        (labels, *predictions),
        lambda labels, fast, stock: pearsonr(labels, fast)[0] - pearsonr(labels, stock)[0],
        paired=True,
        n_resamples=2000,
        rng=np.random.default_rng(0),
    ).confidence_interval
    print(f"95% interval of the difference: {interval.low:+.3f} to {interval.high:+.3f}")


with tempfile.TemporaryDirectory() as directory:
    os.environ["RUAL_HOME"] = directory
    main()
