"""On three nodes, a run gives the bytes of a local run and leaves no job, whatever fails on the way."""

import re
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import psutil
import pytest
import yaml
from filelock import FileLock

import voxfactor

from ..slurm_site import read_results, requires_client_certificate, wait_until
from .network import list_processes, set_link

pytestmark = pytest.mark.multi_node

TIMEOUT_SECONDS = 400
OUTAGE_SECONDS = 60
PROFILE = {"kind": "slurm", "jobs": 3, "cores": 2, "memory": "2G", "poll_interval": 2, "connection_timeout": 20}
BOTH_MODES = pytest.mark.parametrize("allocation", ["separate", "single"])


@pytest.fixture(scope="session")
def shared_workflow(write_workflow, tmp_path_factory, worker_id):
    """The workflow, beside the directory `local` of its local run. One process of pytest-xdist makes it for all."""
    parent = tmp_path_factory.getbasetemp()
    directory = (parent if worker_id == "master" else parent.parent) / "workflow"
    with FileLock(directory.with_suffix(".lock")), pytest.MonkeyPatch.context() as monkeypatch:
        if not directory.exists():
            directory.mkdir()
            monkeypatch.setenv("GATES", str(directory))
            workflow = write_workflow(directory).rename(directory / "workflow.yaml")
            voxfactor.run(workflow, directory / "local", workers=1, quiet=True)
    return directory / "workflow.yaml"


class GatedRun:
    """A run that blocks in its first gated M-step until `open_gate` is called."""

    def __init__(self, slurm, workflow, directory, exit_stack):
        self.slurm, self.workflow, self.gates, self.directory = slurm, workflow, directory, directory / "run"
        self._exit_stack = exit_stack
        self._process = None
        (directory / "em").touch()

    def write_profile(self, **settings):
        (self.gates / "site.yaml").write_text(yaml.safe_dump(PROFILE | settings))
        return self.gates / "site.yaml"

    def submit(self, **settings):
        """Queue the driver's job, and wait until the run is in mid-iteration."""
        self.job = voxfactor.submit(self.workflow, self.directory, cluster=self.write_profile(**settings)).job_id
        self.wait_for_gate()

    def get_command(self):
        return [sys.executable, "-m", "voxfactor", "run", self.workflow, "--out", self.directory]

    def start(self, *options, launcher=()):
        """Start the driver from the login host, and wait until the run is in mid-iteration."""
        (self.directory / "logs").mkdir(parents=True)
        with (self.directory / "logs/driver-login.log").open("w") as log:
            self._process = subprocess.Popen([*launcher, *self.get_command(), *options], stdout=log, stderr=log)
        self._exit_stack.enter_context(self._process)
        self._exit_stack.callback(self._process.terminate)
        self.wait_for_gate()

    def wait_for(self, condition):
        """Wait for `condition`, but fail as soon as the run has ended."""

        def assert_active():
            has_jobs = self._process is None and self.slurm.list_jobs()
            assert has_jobs or (self._process and self._process.poll() is None) or condition(), "the run has ended"

        return wait_until(condition, TIMEOUT_SECONDS, assert_active)

    def wait_for_gate(self):
        """Return the node whose worker is blocked in the M-step."""
        address = self.wait_for(lambda: "".join(path.read_text() for path in self.gates.glob("em.reached.*")))
        return next(node for node in self.slurm.nodes if node.address == address)

    def wait_for_log(self, pattern, count=1):
        self.wait_for(lambda: len(re.findall(pattern, self.read_log())) >= count)

    def wait_for_workers(self, count):
        log_path = self.directory / "logs/scheduler.log"
        self.wait_for(lambda: log_path.read_text().count("Register worker") >= count)

    def read_log(self):
        return "".join(path.read_text() for path in sorted(self.directory.glob("logs/driver-*.log")))

    def get_driver_node(self):
        return next(node for node in self.slurm.nodes if node.address == voxfactor.status(self.directory).host)

    def open_gate(self):
        (self.gates / "em").unlink()

    def assert_finishes_like_a_local_run(self, unreachable_node=None):
        if self._process:
            assert self._process.wait(TIMEOUT_SECONDS) == 0
        else:
            self.wait_for(lambda: voxfactor.status(self.directory).state == "finished")
        wait_until(lambda: not self.slurm.list_jobs())
        reachable_nodes = [node for node in self.slurm.nodes if node != unreachable_node]
        wait_until(lambda: not any(map(list_voxfactor_processes, reachable_nodes)))
        expected = read_results(self.workflow.parent / "local")
        assert "scores/gated/dev.txt" in expected
        assert read_results(self.directory) == expected
        assert voxfactor.status(self.directory).state == "finished"
        assert "Traceback" not in self.read_log()


@pytest.fixture
def run(slurm, shared_workflow, tmp_path, monkeypatch):
    monkeypatch.setenv("GATES", str(tmp_path))
    with ExitStack() as stack:
        yield GatedRun(slurm, shared_workflow, tmp_path, stack)
    for path in [*sorted(tmp_path.glob("run/logs/*.log")), *slurm.directory.glob("slurmctld-*.log")]:
        print(f"==> {path.name} <==\n{path.read_text()[-3000:]}")  # pytest shows this if the test has failed.


def list_voxfactor_processes(node):
    processes = []
    for process in list_processes(node):
        with suppress(psutil.Error):
            if process.name().startswith("python") and "voxfactor" in " ".join(process.cmdline()):
                processes.append(process)
    return processes


def list_python_ports(node):
    """Return the ports on which Python processes accept connections from other hosts."""
    rows = subprocess.check_output([*node.launcher, "ss", "-Hltnp"], text=True).splitlines()
    addresses = [row.split()[3].rpartition(":") for row in rows if '"python' in row]
    return [int(port) for host, _, port in addresses if host != "127.0.0.1"]


def preempt_node(slurm, node):
    """Run a job of higher priority that needs all of `node`."""
    options = "--partition=urgent", "--exclusive", f"--nodelist={node.name}", "--output=/dev/null"
    slurm("sbatch", *options, "--wrap=true")


def exclude_first_node(slurm):
    """Return the settings of two worker jobs that leave the first node to the driver."""
    return {"jobs": 2, "directives": [f"--exclude={slurm.nodes[0].name}"], "driver": {"directives": []}}


@BOTH_MODES
def test_submitted_run_uses_every_node_over_tls_and_rejects_a_second_driver(run, slurm, wrap_command, allocation):
    if allocation == "single":
        wrap_command("sbatch", '[ -z "$SLURM_JOB_ID" ] && real "$@"')  # Forbidden on compute nodes.
    run.submit(allocation=allocation)
    run.wait_for_workers(6)
    assert len(slurm.list_jobs()) == {"separate": 4, "single": 1}[allocation]
    driver_node = run.get_driver_node()
    for node in slurm.nodes:
        ports = list_python_ports(node)
        assert len(ports) == 2 + (node == driver_node)
        assert all(requires_client_certificate(node.address, port, timeout=60) for port in ports)

    other_node = next(node for node in slurm.nodes if node != driver_node)
    second_driver = subprocess.run([*other_node.launcher, *run.get_command()], capture_output=True, text=True)
    assert "another run is writing to this directory" in second_driver.stderr
    run.open_gate()
    run.assert_finishes_like_a_local_run()


def test_run_inside_an_allocation_uses_all_of_it(run, slurm):
    run.start(launcher=["salloc", "--nodes=3", "--ntasks=8", "--mem-per-cpu=3G"])
    run.wait_for_workers(8)
    assert sorted(len(list_python_ports(node)) for node in slurm.nodes) == [2, 3, 3]
    assert len(slurm.list_jobs(name="")) == 1
    run.open_gate()
    run.assert_finishes_like_a_local_run()


@pytest.mark.parametrize("allocation", ["separate", "single", "existing"])
def test_link_of_a_worker_node_goes_down_mid_iteration(run, slurm, allocation):
    if allocation == "existing":
        profile = run.write_profile(allocation="single")
        run.start("--cluster", profile, launcher=["salloc", "--nodes=3", "--no-kill"])
    elif allocation == "single":
        run.submit(allocation="single", jobs=2)
    else:
        run.submit(**exclude_first_node(slurm))
    node = run.wait_for_gate() if allocation != "single" else slurm.nodes[1]
    set_link(node, "down")
    if allocation == "existing":
        run.wait_for_log(f"Node {node.name} has left job")
    elif allocation == "single":
        run.wait_for_log("steps to compute", count=2)
    else:
        run.wait_for_log(r"ended \(NODE_FAIL\); replacing it")
    run.open_gate()
    run.assert_finishes_like_a_local_run(unreachable_node=node)


@BOTH_MODES
def test_link_of_the_drivers_node_goes_down_mid_iteration(run, slurm, allocation):
    """The first driver stays alive, and can still write to the run directory."""
    run.submit(**({"allocation": "single", "jobs": 2} if allocation == "single" else exclude_first_node(slurm)))
    node = run.get_driver_node()
    set_link(node, "down")
    run.wait_for_log("steps to compute", count=2)
    run.open_gate()
    run.assert_finishes_like_a_local_run(unreachable_node=node)
    assert run.get_driver_node() != node


@BOTH_MODES
def test_workers_are_preempted(run, slurm, allocation):
    if allocation == "single":  # A submitted driver would share the workers' job.
        run.start("--cluster", run.write_profile(allocation="single"))
    else:
        run.submit(**exclude_first_node(slurm))
    preempt_node(slurm, run.wait_for_gate())
    run.wait_for_log(r"ended \(PREEMPTED\); replacing it")
    run.open_gate()
    run.assert_finishes_like_a_local_run()


@BOTH_MODES
def test_driver_is_preempted(run, slurm, allocation):
    run.submit(**({"allocation": "single"} if allocation == "single" else exclude_first_node(slurm)))
    preempt_node(slurm, run.get_driver_node())
    run.wait_for_log(f"The job was pre-empted; job {run.job} resumes the run")
    run.wait_for_log("steps to compute", count=2)
    run.open_gate()
    run.assert_finishes_like_a_local_run()
    first_count, second_count = map(int, re.findall(r"(\d+) of \d+ steps to compute", run.read_log()))
    assert first_count > second_count > 0


@BOTH_MODES
def test_controller_stops_for_a_minute(run, slurm, allocation):
    """Meanwhile one node's workers are killed, and the others go on to the next stage."""
    (run.gates / "projection").touch()
    run.submit(allocation=allocation)
    run.wait_for_workers(6)
    victim = next(node for node in slurm.nodes if node != run.get_driver_node())
    slurm.stop_controller()
    restart_time = time.monotonic() + OUTAGE_SECONDS
    for process in list_voxfactor_processes(victim):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    run.open_gate()
    wait_until(lambda: any(run.gates.glob("projection.reached.*")), TIMEOUT_SECONDS)
    time.sleep(max(0, restart_time - time.monotonic()))
    slurm.start_controller()
    wait_until(lambda: slurm("sinfo", "-h", check=False))

    run.wait_for_workers(8)
    (run.gates / "projection").unlink()
    run.assert_finishes_like_a_local_run()
    assert run.read_log().count("steps to compute") == 1
