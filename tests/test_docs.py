import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from rual_core.config import make_config
from rual_core.registry import BUILTIN_MODELS
from rual_platform.cli import app
from rual_platform.sweep.space import load_space

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
TRAINING_PAGE = (DOCS_DIRECTORY / "training.md").read_text()


def read_example(page, language):
    return re.search(
        f"```{language}\n(.+?)```", (DOCS_DIRECTORY / f"{page}.md").read_text(), re.DOTALL
    )[1]


def test_config_table_matches_both_profiles():
    rows = re.findall(
        r"^\| `([\w.]+)` \| .+ \| `(.+?)` \| (?:`(.+)`)? \|$", TRAINING_PAGE, re.MULTILINE
    )
    assert [key for key, _, _ in rows] == list(make_config().to_flat_dict())
    assert make_config("quick", {key: paper for key, paper, _ in rows}) == make_config("paper")
    quick = {key: quick or paper for key, paper, quick in rows}
    assert make_config("paper", quick) == make_config("quick")


@pytest.mark.parametrize(
    ("page", "expected_output"), [("training", "acc2_non0"), ("data", "'train': 40")]
)
def test_python_example_runs(page, expected_output, capsys):
    exec(read_example(page, "python"), {})
    assert expected_output in capsys.readouterr().out


def test_documented_model_keys_match_defaults():
    documented = re.findall(r"`(\w+)\.(\w+)=([\d.]+)`", (DOCS_DIRECTORY / "models.md").read_text())
    expected = {
        (spec.section, name): field.default
        for spec in BUILTIN_MODELS.values()
        for name, field in spec.config_class.model_fields.items()
    }
    actual = {(section, name): float(value) for section, name, value in documented}
    assert actual == expected | {("model", "dropout"): 0}


def test_example_space_loads(tmp_path):
    (tmp_path / "space.yaml").write_text(read_example("sweeps", "yaml"))
    assert len(load_space(str(tmp_path / "space.yaml")).parameters) == 3


PAGES = [
    DOCS_DIRECTORY.parent / "README.md",
    DOCS_DIRECTORY.parent / "CHANGELOG.md",
    *sorted(DOCS_DIRECTORY.glob("*.md")),
]


def list_anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in list_anchors(target)), (
            f"{file}#{anchor}"
        )


def test_documented_commands_parse(monkeypatch):
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    lines = re.findall(r"^(?:ray job submit .* -- )?rual (.+)", text, re.MULTILINE)
    assert len(lines) > 40
    monkeypatch.setenv("RUAL_STORAGE", "")  # parsing `--storage` sets this variable
    for line in lines:
        command, arguments = get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        params = command.make_context(line, arguments).params
        make_config("paper", dict(setting.split("=") for setting in params.get("settings") or ()))
