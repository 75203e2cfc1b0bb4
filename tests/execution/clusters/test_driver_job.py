import json
import re
import shlex
import socket
import subprocess
import sys

import pytest

import voxfactor
from voxfactor.errors import ClusterError, SettingsError
from voxfactor.workflow.loading import load_workflow

from .slurm_site import read_results

PROFILE = """\
kind: slurm
jobs: 2
cores: 1
memory: 2G
walltime: 1
interface: lo
poll_interval: 1
driver: {walltime: 2, memory: 2G}
"""


@pytest.fixture
def profile(tmp_path):
    (tmp_path / "site.yaml").write_text(PROFILE)
    return tmp_path / "site.yaml"


def run_submit(*arguments):
    command = [sys.executable, "-m", "voxfactor", "submit", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.slurm
def test_run_that_loses_workers_and_its_driver_matches_a_local_run(slurm, workflow, profile, wait_until):
    directory = workflow.parent
    voxfactor.run(workflow, directory / "local", workers=1, quiet=True)
    (directory / "em").touch()
    first_job = json.loads(run_submit(workflow, "--cluster", profile, "--out", directory / "run", "--json"))["job"]

    def read_log(job):
        return (directory / f"run/logs/driver-{job}.log").read_text()

    def list_blocked_jobs():
        return {file.suffix[1:] for file in directory.glob("em.reached.*")}

    (cancelled_job,) = wait_until(list_blocked_jobs)
    assert len(slurm.list_jobs("RUNNING", "voxfactor-worker")) == 2
    secret = voxfactor.status(directory / "run").dashboard.split("/")[3]
    assert re.fullmatch("secret-[0-9a-f]{32}", secret)
    files = [path for path in (*directory.glob("run/*"), *directory.glob("run/logs/*")) if path.is_file()]
    assert [path.name for path in files if secret.encode() in path.read_bytes()] == [".dashboard-url"]
    assert "/SECRET/status" in read_log(first_job)
    slurm("scancel", cancelled_job)
    (expiring_job,) = wait_until(lambda: list_blocked_jobs() - {cancelled_job})
    wait_until(lambda: f"Worker job {expiring_job} reached its wall time" in read_log(first_job), 70)
    assert f"Worker job {cancelled_job} ended (CANCELLED)" in read_log(first_job)

    second_job = wait_until(lambda: re.search(r"wall time is nearly over; job (\d+) resumes", read_log(first_job)), 90)[
        1
    ]
    (directory / "em").unlink()
    wait_until(lambda: not slurm.list_jobs(), 90)

    assert {first_job, second_job} <= set(slurm.list_jobs("COMPLETED")), read_log(second_job)
    assert "Traceback" not in read_log(first_job) + read_log(second_job)
    to_compute = [int(re.search(r"(\d+) of \d+ steps to compute", read_log(job))[1]) for job in (first_job, second_job)]
    assert to_compute[0] > to_compute[1] > 0
    assert voxfactor.status(directory / "run").state == "finished"
    assert "scores/gated/dev.txt" in read_results(directory / "run")
    assert read_results(directory / "run") == read_results(directory / "local")
    assert not list(directory.glob("run/logs/.*"))


@pytest.mark.slurm
def test_node_that_cannot_see_the_audio_is_named_with_the_path(slurm, workflow, profile, tmp_path):
    """The job's `setup` moves the audio, which has the effect of a missing mount."""
    profile.write_text(f"{PROFILE}setup: mv {tmp_path}/synthetic {tmp_path}/unmounted")
    expected = f"{socket.gethostname()} cannot open the recording {tmp_path}/synthetic/"
    with pytest.raises(ClusterError, match=re.escape(expected), check=lambda error: error.code == "audio_not_shared"):
        voxfactor.run(workflow, tmp_path / "run", cluster=profile, quiet=True)


def test_dry_run_prints_both_scripts_and_writes_no_file(workflow, profile, tmp_path):
    stdout = run_submit(workflow, "--cluster", profile, "--out", tmp_path / "run", "--dry-run")
    assert re.findall(r"^#SBATCH -t (\S+)", stdout, re.MULTILINE) == ["0:02:00", "0:01:00"]
    assert not (tmp_path / "run").exists()


def test_overrides_reach_the_driver_unchanged(workflow, profile, tmp_path):
    overrides = {"ubm.iterations": [2, 3], "extractor.rank": 5}
    result = voxfactor.submit(workflow, tmp_path / "run", cluster=profile, overrides=overrides, dry_run=True)
    arguments = shlex.split(result.submission.driver_script.splitlines()[-1])
    texts = [argument.removeprefix("--set=") for argument in arguments if argument.startswith("--set=")]
    assert load_workflow(workflow, texts) == load_workflow(workflow, overrides) != load_workflow(workflow)


def test_invalid_settings_are_rejected_before_submission(workflow, profile, tmp_path):
    with pytest.raises(SettingsError, match='"rank"'):
        voxfactor.submit(workflow, tmp_path / "run", cluster=profile, overrides=["extractor.rnak=5"])
    profile.write_text("kind: local")
    with pytest.raises(SettingsError, match='"slurm"'):
        voxfactor.submit(workflow, tmp_path / "run", cluster=profile)
