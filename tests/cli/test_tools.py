import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from voxfactor.audio import Voice, rng_for, write_audio
from voxfactor.cli import app


@pytest.fixture
def invoke_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False)


def test_scores_are_calibrated_fused_and_evaluated(invoke_command, tmp_path):
    (tmp_path / "key").write_text("a x target [bold]\nb x nontarget [bold]\na y nontarget far\nb y target far\n")
    (tmp_path / "scores").write_text("a x 30\nb x 10\na y 21\nb y 19\n")
    raw_metrics = json.loads(invoke_command("evaluate scores key --json").stdout)
    assert (
        raw_metrics["eer_percent"],
        raw_metrics["min_dcf08"],
        raw_metrics["min_dcf10"],
        raw_metrics["min_cllr"],
    ) == (25, 0.5, 0.5, 0.5)
    assert "[bold]" in invoke_command("evaluate scores key").stdout

    calibration = json.loads(invoke_command("calibrate scores --key key --out llrs --json").stdout)
    calibrated_metrics = json.loads(invoke_command("evaluate llrs key --json").stdout)
    assert (
        calibrated_metrics["cllr"] == pytest.approx(calibration["training"]["cllr"])
        and calibrated_metrics["cllr"] < 1 < raw_metrics["cllr"]
    )
    assert (
        "4 trials are in fused"
        in invoke_command("fuse scores llrs --key key --apply scores --apply llrs --out fused").stdout
    )
    assert invoke_command("calibrate scores --key key --apply scores").exit_code == 2  # --out is missing.


def test_check_fails_on_errors_in_a_study_that_init_wrote(invoke_command, tmp_path):
    for speaker in map(str, range(10)):
        rng = rng_for(speaker, 0)
        (tmp_path / "speech" / speaker).mkdir(parents=True)
        for index in range(2):
            write_audio(f"speech/{speaker}/{index}.wav", Voice.random(rng, "f").speak(3, 8000, rng), 8000)
    init_result = invoke_command("init 'my study' --corpus speech --sessions per-file")
    assert "voxfactor run 'my study/workflows/best.yaml'" in init_result.stdout
    valid_result = invoke_command("check 'my study/workflows/best.yaml'")
    assert valid_result.exit_code == 0 and "0 errors and 0 warnings, in 20 recordings" in valid_result.stdout
    (tmp_path / "speech/3/0.wav").write_text("")
    invalid_result = invoke_command("check 'my study/workflows/best.yaml' --json")
    assert invalid_result.exit_code == 1 and "3/0.wav" in json.loads(invalid_result.stdout)["errors"][0]
    (problem,) = json.loads(invalid_result.stdout)["problems"]
    assert (problem["severity"], problem["location"]) == ("error", str(tmp_path / "speech/3/0.wav"))


def test_importing_the_commands_defers_the_slowest_libraries():
    script = "import sys; from voxfactor import Gallery, Recogniser, evaluate, export, run; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"dask", "matplotlib", "numba", "scipy.fft", "scipy.linalg"} & set(modules)
