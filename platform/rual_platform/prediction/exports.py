"""A run as an exported directory, which is also an MLflow model."""

import re
import shutil
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from rual_core.data.catalog import open_dataset
from rual_core.data.inputs import Inputs
from rual_core.errors import DamagedFileError, UserError
from rual_core.files import get_home, write_atomically
from rual_core.hashing import hash_core_source
from rual_core.prediction.bundle import FORMAT, export, read_description
from rual_core.storage import lock_for_writing
from rual_core.training.loop import Trainer
from rual_platform.log import logger
from rual_platform.sources import CORE, copy_python_files

# What `rual_core` imports to predict, and MLflow to serve.
REQUIREMENTS = (
    *("filelock", "huggingface_hub", "mlflow", "numpy", "pillow", "pyarrow", "pydantic"),
    *("safetensors", "torch", "transformers", "xxhash", "av", "scikit-image"),
)


def get_export_directory(model: str) -> Path:
    """`model` is an export, or the id of a run, whose export is created once and cached."""
    if (path := Path(model).expanduser()).is_dir():
        return path
    if not re.fullmatch(r"[0-9a-f]{32}", model):
        raise UserError(f"{model!r} is neither a run's id nor a directory from `rual export`.")
    directory = get_home() / "cache" / f"export-{model}-{FORMAT}-{hash_core_source()}"
    with lock_for_writing(directory):
        try:
            read_description(directory)
        except DamagedFileError:  # or not created yet
            shutil.rmtree(directory, ignore_errors=True)
            _create_export(model, directory)
    return directory


def _create_export(run_id: str, directory: Path) -> None:
    from rual_platform.single_runs import ensure_weights  # MLflow is slow to import

    spec = ensure_weights(run_id)
    logger.info(f"Calibrating {spec.name} on its validation split.")
    inputs = Inputs(open_dataset(spec.data.name, spec.data.fingerprint), spec.config)
    with write_atomically(directory) as temporary_path:
        export(Trainer(inputs, spec.directory).load_best_model(), inputs, temporary_path)


def write_mlflow_model(run_id: str, output_directory: Path) -> None:
    from mlflow.pyfunc import save_model

    target = output_directory.expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{output_directory} exists. Name a new or empty directory.")
    source = get_export_directory(run_id)
    with write_atomically(target) as temporary_path, TemporaryDirectory() as code_directory:
        # It includes rual_core, since no package index has it.
        save_model(
            temporary_path,
            loader_module="rual_core.prediction.served",
            code_paths=[str(copy_python_files(CORE, Path(code_directory)))],
            pip_requirements=[
                f"{name}=={version(name).partition('+')[0]}" for name in REQUIREMENTS
            ],
            metadata={"run_id": run_id},
        )
        shutil.copytree(source, temporary_path, dirs_exist_ok=True)
