"""YAML 1.2 semantics and resource limits of config and search-space files."""

import subprocess
import sys

import pytest
from optuna.distributions import IntDistribution

from rual_core.errors import UserError
from rual_platform.config_file import read_config
from rual_platform.sweep.space import load_space


@pytest.fixture
def write_yaml(tmp_path):
    def write_file(text):
        (path := tmp_path / "input.yaml").write_text(text)
        return str(path)

    return write_file


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("train.batch_size", "064", 64),
        ("train.batch_size", "089", 89),
        ("train.batch_size", "0o100", 64),
        ("train.batch_size", "0x40", 64),
        ("train.batch_size", "1e3", 1000),
        ("train.lr", "1e-5", 1e-5),
        ("train.lr", "1.0e-05", 1e-5),
        ("loss.lambda_sup", "010", 10.0),
        ("text.finetune", "yes", True),
        ("text.finetune", "No", False),
        ("text.finetune", "off", False),
        ("text.finetune", "false", False),
        # PyYAML wrote 1234e56, 089 and 0o17 to best.yaml without quotes.
        *(
            ("text.revision", text, text)
            for text in ("1234e56", "089", "0o17", "0123456", "1.10", "0x_", "no", "on", "1:30")
        ),
        ("text.revision", "2024-01-15", "2024-01-15"),
        ("text.revision", "2024-13-45", "2024-13-45"),
    ],
)
def test_scalar_is_parsed_as_key_type(key, text, expected, write_yaml):
    value = read_config(write_yaml(f"{key}: {text}"))[1][key]
    space = load_space(write_yaml(f"parameters:\n  {key}:\n    choices:\n      - {text}"))
    for actual in value, *space.parameters[key].choices:
        assert (actual, type(actual)) == (expected, type(expected))


def test_aliases_merge_keys_and_yaml_1_2_directive_are_supported(write_yaml):
    text = """%YAML 1.2
---
parameters:
  train.epochs: &range {low: 010, high: 020, log: yes}
  train.patience: *range
  train.batch_size: {<<: *range, high: 064}
"""
    parameters = load_space(write_yaml(text)).parameters
    assert [*parameters.values()] == [IntDistribution(10, high, log=True) for high in (20, 20, 64)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train.epochs: 1:30", "valid integer"),
        ("%YAML 1.1\n---\ntrain.batch_size: 064", "Remove the %YAML directive"),
        ("%YAML 1.3\n---\nseed: 1", "not valid YAML"),
        ("text.revision: null", "one value"),
        ("text.finetune: !!bool maybe", "not valid YAML"),
        ('text.revision: "\\UFFFFFFFF"', "not valid YAML"),
        ("? [[a]]\n: 1", "not valid YAML"),
        ("seed: " + "1" * 5000, "Invalid config seed"),
        ("seed: 1\n---\nseed: 2", "single document"),
        ("train: {<<: {lr: 1}, epochs: 1, epochs: 2}", "epochs is given twice"),
        ("profile: [quick]", "name of a profile"),
        ("profile:", "name of a profile"),
        ("", "KEY: VALUE"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_config_raises_user_error(text, message, write_yaml):
    with pytest.raises(UserError, match=f"input.yaml: .*{message}"):
        read_config(write_yaml(text))


def build_alias_chain(first_node, template):
    lines = ["profile:", f"  - &a0 {first_node}"]
    for level in range(1, 9):
        lines.append(f"  - &a{level} {template % ', '.join([f'*a{level - 1}'] * 9)}")
    return "\n".join(lines)


MEMORY_CAPPED_READER = """
import resource, sys
import rual_core.storage
from rual_core.errors import UserError
from rual_platform.config_file import read_config
from rual_platform.sweep.space import load_space
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
for path in sys.argv[1:]:
    for reader in read_config, load_space:
        try:
            reader(path)
        except UserError as error:
            print(error)
"""


def test_limits_are_enforced_under_memory_cap(tmp_path):
    size_message, depth_message = "limit of 100,000 bytes", "limit of 20 levels"
    expected_messages = {
        build_alias_chain("[x]", "[%s]"): size_message,
        build_alias_chain("{x: 1}", "{<<: [%s]}"): size_message,
        build_alias_chain("[]", "{[%s]: 1}"): size_message,
        f"profile: [&a {'x' * 50_000}{', *a' * 1000}]": size_message,
        "#" * 100_001: size_message,
        "profile: &a [*a]": depth_message,
        "profile: &a {<<: *a}": depth_message,
        "profile: " + "[" * 50_000: depth_message,
    }
    paths = [tmp_path / f"{index}.yaml" for index in range(len(expected_messages))]
    for path, text in zip(paths, expected_messages, strict=True):
        path.write_text(text)
    command = [sys.executable, "-c", MEMORY_CAPPED_READER, *paths]
    lines = subprocess.check_output(command, text=True, timeout=120).splitlines()
    for errors in lines[0::2], lines[1::2]:
        for error, message in zip(errors, expected_messages.values(), strict=True):
            assert message in error
