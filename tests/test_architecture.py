import shutil
import subprocess
import sys

from commands import BIN, ROOT


def lint_imports(root):
    command = [BIN / "lint-imports", "--no-cache"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def test_import_contracts_hold():
    result = lint_imports(ROOT)
    assert result.returncode == 0, result.stdout


def test_import_linter_detects_function_level_import(tmp_path):
    shutil.copytree(ROOT / "rual_core", tmp_path / "rual_core")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "rual_core/data/late.py").write_text("def late():\n    import optuna\n")
    result = lint_imports(tmp_path)
    assert result.returncode == 1 and "rual_core.data.late -> optuna" in result.stdout


def test_core_does_not_load_platform_libraries_transitively():
    script = (
        "import importlib, pkgutil, sys, rual_core\n"
        "for module in pkgutil.walk_packages(rual_core.__path__, 'rual_core.'):\n"
        "    importlib.import_module(module.name)\n"
        "print(*sys.modules)"
    )
    loaded_modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "rual_core.training.loop" in loaded_modules
    assert not loaded_modules & {"ray", "mlflow", "optuna"}
