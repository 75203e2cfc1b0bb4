import re
import shlex
from itertools import pairwise
from pathlib import Path

import pytest

from voxfactor.errors import SettingsError
from voxfactor.execution.clusters import SlurmProfile
from voxfactor.execution.clusters.job_scripts import build_worker_script
from voxfactor.execution.clusters.slurm_commands import find_clusters, parse_directives
from voxfactor.execution.clusters.submission import prepare_submission


def build_scripts(profile, command=("true",), run=Path("/runs/a")):
    submission = prepare_submission(command, profile, run=run, store=run / "store", logs=run / "logs")
    return submission.driver_script, submission.worker_script


def get_directives(script):
    return {line.removeprefix("#SBATCH ") for line in script.splitlines() if line.startswith("#SBATCH")}


def test_driver_inherits_worker_settings_unless_overridden():
    overrides = {"partition": "long", "walltime": "2-0", "memory": "2G", "directives": []}
    shared = {"account": "speech", "qos": "high", "setup": "module load python"}
    driver, worker = build_scripts(
        SlurmProfile(partition="short", cores=8, directives="--exclusive", driver=overrides, **shared)
    )
    common = {"-A speech", "--qos=high"}
    assert get_directives(worker) >= common | {
        "-p short",
        "--cpus-per-task=8",
        "--mem=32768M",
        "-t 4:00:00",
        "--exclusive",
        "--no-requeue",
    }
    assert get_directives(driver) >= common | {
        "-p long",
        "--cpus-per-task=1",
        "--mem=2048M",
        "-t 48:00:00",
        "--requeue",
    }
    assert "--exclusive" not in driver
    assert "\nmodule load python\n" in driver and "\nmodule load python\n" in worker


def test_only_the_named_directives_are_omitted():
    profile = SlurmProfile(partition="a-t--mem", directives="--mem-per-cpu=4G")
    restricted_profile = profile.model_copy(update={"omit_directives": ("--mem", "--time", "--no-requeue")})
    omitted = get_directives(build_scripts(profile)[1]) - get_directives(build_scripts(restricted_profile)[1])
    assert omitted == {"--mem=16384M", "-t 4:00:00", "--no-requeue"}


def test_command_arguments_are_quoted():
    command = ["voxfactor", "--set", 'name=it\'s "$(touch x)"; `y`\n#SBATCH --exclusive']
    driver, _ = build_scripts(SlurmProfile(), command, run=Path("/runs/$(touch x); y"))
    arguments = shlex.split(driver[driver.index("\nexec ") :])
    assert arguments[arguments.index("--") + 1 :] == command
    assert "--store=/runs/$(touch x); y/store" in arguments


def test_log_directory_with_a_line_break_is_rejected():
    with pytest.raises(SettingsError, check=lambda error: error.code == "invalid_value"):
        build_scripts(SlurmProfile(), run=Path("/runs/a\nrm x"))


def test_jobs_retire_before_the_wall_time_at_different_times():
    options = {"job_name": "a", "credentials_directory": Path("/keys"), "log_directory": Path("/logs")}
    scripts = [build_worker_script(SlurmProfile(walltime=60), job_index=index, **options) for index in range(8)]
    lifetimes = sorted(int(re.search(r"(\d+) - SECONDS", text)[1]) for text in scripts)
    assert 3000 < lifetimes[0] < lifetimes[-1] <= 3600 - 60
    assert min(later - earlier for earlier, later in pairwise(lifetimes)) > 20


def test_single_allocation_is_one_job_with_the_resources_of_every_node():
    profile = SlurmProfile(allocation="single", jobs=3, cores=8, device="cuda", gpus=2, driver={"memory": "2G"})
    directives = get_directives(build_scripts(profile)[0])
    assert directives >= {"--nodes=3", "--ntasks-per-node=1", "--cpus-per-task=8", "--mem=34816M", "--gres=gpu:2"}
    assert "-n 1" not in directives


def test_directives_become_literal_arguments():
    profile = SlurmProfile(directives=["--comment='a $(b)' # c"], setup=["true", "#SBATCH --hold"])
    arguments = parse_directives(build_scripts(profile, run=Path('/runs/"a" #1'))[1])
    assert arguments[-1] == "--comment=a $(b)"
    assert '--output=/runs/"a" #1/logs/worker-%j.log' in arguments


@pytest.mark.parametrize(
    ("directive", "expected"),
    [("--clusters=a,b", "a,b"), ("-M a", "a"), ("-Ma", "a"), ("--cluster-constraint=a", "inherited")],
)
def test_clusters_come_from_the_directives_before_the_environment(monkeypatch, directive, expected):
    monkeypatch.setenv("SBATCH_CLUSTERS", "inherited")
    assert find_clusters(build_scripts(SlurmProfile(directives=directive))[1]) == expected
