"""Time one epoch of MMSA's Self-MM, including validation and saving the best weights."""

import sys
from pathlib import Path

from measuring import print_duration
from MMSA import get_config_regression
from MMSA.data_loader import MMDataLoader
from MMSA.models import AMIO
from MMSA.trains import ATIO

pickle_path = Path(sys.argv[1])
settings = get_config_regression("self_mm", "mosi")
settings.update(
    dict.fromkeys(["feature_T", "feature_A", "feature_V"], ""),
    custom_feature=pickle_path,
    model_save_path=pickle_path.with_suffix(".pth"),
    pretrained="google-bert/bert-base-uncased",
    device="cpu",
    train_mode="regression",
    need_data_aligned=True,
    batch_size=32,
    early_stop=0,  # it stops after its first epoch
    cur_seed=1,
)
batches, model = MMDataLoader(settings, num_workers=0), AMIO(settings)
print_duration(lambda: ATIO().getTrain(settings).do_train(model, batches))
