"""Validate the files in cluster/ with schemas and linters from PyPI."""

import json
import subprocess
from importlib.resources import files

import jsonschema
import kubernetes_validate
import pytest
from commands import BIN, ROOT
from ruamel.yaml import YAML

CLUSTER_DIRECTORY = ROOT / "cluster"


def load_yaml(name):
    return YAML(typ="safe").load(CLUSTER_DIRECTORY / name)


def validate_manifest(document):
    kubernetes_validate.validate(document, kubernetes_validate.latest_version(), strict=True)


@pytest.mark.parametrize(
    "command",
    [
        ["hadolint", "Dockerfile"],
        ["shellcheck", "slurm.sbatch", "mlflow/serve.sh"],
        ["check-jsonschema", "--builtin-schema", "compose-spec", "mlflow/compose.yaml"],
    ],
)
def test_cluster_files_pass_linters(command):
    result = subprocess.run(
        [BIN / command[0], *command[1:]], cwd=CLUSTER_DIRECTORY, capture_output=True
    )
    assert result.returncode == 0, result.stdout.decode()


def test_launcher_config_matches_ray_schema_and_uses_internal_ips():
    config = load_yaml("aws.yaml")
    jsonschema.validate(
        config, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text())
    )
    assert config["provider"]["use_internal_ips"]


@pytest.mark.parametrize("name", ["raycluster", "rayjob"])
def test_kuberay_pods_are_valid_pinned_and_isolated(name):
    spec, policy = (
        load_yaml(f"kuberay/{name}.yaml")["spec"],
        load_yaml("kuberay/networkpolicy.yaml"),
    )
    spec = spec.get("rayClusterSpec", spec)
    validate_manifest(policy)
    for group in spec["headGroupSpec"], *spec["workerGroupSpecs"]:
        validate_manifest({"apiVersion": "v1", "kind": "Pod", **group["template"]})
        assert (
            group["template"]["metadata"]["labels"] == policy["spec"]["podSelector"]["matchLabels"]
        )
    assert spec["authOptions"]["mode"] == "token"
    assert f"ray=={spec['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
