"""From generated clips to a report, an export and a prediction, through the CLI on real Ray."""

import csv
import shutil
from pathlib import Path

import pytest
from clips import write_clip_dataset
from commands import wait_for_exit, wait_until

ROW_COUNT = 132


@pytest.fixture(scope="module")
def options(rual, media_overrides):
    labels, clips = write_clip_dataset(rual.cwd, ROW_COUNT)
    transcription = "--transcribe", "--transcriber", media_overrides["audio.encoder"]
    rual.run("data", "import", labels, "--media", clips, "--name", "clips", *transcription)
    settings = (f"--set={key}={value}" for key, value in media_overrides.items())
    return "--data", "clips", "--profile", "quick", *rual.small, *settings


@pytest.fixture(scope="module")
def report(rual, options):
    rual.run("reproduce", *options, "--seeds", 1, "--out", "report")
    return rual.cwd / "report"


def read_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.reader(file))[1:]


def test_report_has_unimodal_and_signal_rows_and_names_transcripts(report):
    rows = read_rows(report / "tables/modalities-clips.csv")
    assert [row[0] for row in rows[1:]] == ["text only", "audio only", "vision only"]
    signal_rows = read_rows(report / "tables/signal-clips.csv")
    assert len(signal_rows) == 8 and all(float(row[1]) >= 0 for row in (*rows, *signal_rows))
    summary = (report / "tables/summary.csv").read_text()
    assert "our own features" in summary and "transcri" in summary


def test_export_explains_clip_and_its_output_is_scored(report, rual):
    (run,) = rual.runs("tags.variant = 'full'")
    rual.run("export", run.info.run_id, "model")
    offline = {"HF_HUB_OFFLINE": "1", "RUAL_HOME": str(rual.user / "other-home")}
    result = rual.json("predict", "model", "clips/v3_1.mp4", "--explain", **offline)
    assert result["rows"][0]["id"] == "v3_1" and result["rows"][0]["transcript"]
    page = Path(result["explanation"]).read_text()
    assert all(f'class="{panel}"' in page for panel in ("words", "sound", "video"))
    header, *lines = (rual.cwd / "label.csv").read_text().splitlines()
    (rual.cwd / "test.csv").write_text("\n".join([header, *lines[3::4]]))
    rual.run("predict", "model", "test.csv", "--media", "clips", "--out", "answers.csv")
    expected = pytest.approx(run.data.metrics["test/mae"], abs=0.01)
    assert rual.json("score", "answers.csv")["mae"] == expected


@pytest.mark.cluster
def test_killed_extraction_keeps_its_chunks(new_user, options, rual):
    user = new_user()
    shutil.copytree(rual.home / "data", user.home / "data")
    process = user.start("train", *options)
    chunk = wait_until(lambda: list(user.home.glob("cache/chunk-*.arrow")), process)[0]
    process.kill()
    process.communicate()
    (link := user.cwd / "chunk").hardlink_to(chunk)  # so that no other file gets its inode
    process, inodes = user.start("train", *options), set()

    def record_inode():
        try:
            inodes.add(chunk.stat().st_ino)
        except FileNotFoundError:
            return True
        return False

    wait_until(record_inode, process)
    assert inodes == {link.stat().st_ino}
    wait_for_exit(process)
    assert not list(user.home.glob("cache/chunk-*"))
