import os
import shutil
import socket
import subprocess
import sys
import textwrap
from contextlib import suppress

import psutil
import pytest

from voxfactor.execution.clusters import open_cluster
from voxfactor.execution.clusters.submission import prepare_submission

from .slurm_site import Host, requires_client_certificate, start_slurm, wait_until

ONE_NODE_SETTINGS = "CommunicationParameters=NoInAddrAny,NoCtldInAddrAny\nNodeName=DEFAULT CPUs=4 RealMemory=16000"

WORKFLOW = """\
catalog: data_catalog.yaml
blocks: {utterances: 8, lane_utterances: 8}
lists:
  train: {data: train}
evaluations:
  dev: {trials: dev}
ubm: {components: 4, iterations: [1, 2], refinements: 4, model: {kind: custom, name: "gated.py:Gated"}}
extractor: {rank: 6, iterations: 3}
back_end: {steps: [centre, length-norm]}
systems:
  gated: {}
"""

GATED_MODEL = """\
import os, pathlib, socket, time
from voxfactor.mixtures import MixtureKind

def wait_at_gate(name):
    gate = pathlib.Path(os.environ["GATES"], name)
    while gate.exists():
        (gate.parent / f"{name}.reached.{os.environ.get('SLURM_JOB_ID', 'here')}").write_text(socket.gethostname())
        time.sleep(0.5)

class Gated(MixtureKind):
    def constrain(self, estimate, previous, floor):
        wait_at_gate("em")
        return estimate

    def projection(self, mixture):
        wait_at_gate("projection")
        return super().projection(mixture)
"""


@pytest.fixture(scope="session")
def write_workflow():
    """A function that writes a small workflow to a directory, and returns its path.

    While the directory $GATES contains a file `em`, the M-step blocks and writes its host name to `em.reached.JOB`.
    """

    def write(directory):
        from voxfactor.api.demo import write_demo

        path = write_demo(directory, speakers=12, utterances=4, seconds=2)
        path.write_text(WORKFLOW)
        (directory / "gated.py").write_text(GATED_MODEL)
        return path

    return write


@pytest.fixture
def workflow(write_workflow, tmp_path, monkeypatch):
    monkeypatch.setenv("GATES", str(tmp_path))
    return write_workflow(tmp_path)


@pytest.fixture(name="wait_until")
def wait_until_fixture():
    return wait_until


@pytest.fixture(scope="session")
def slurm_daemons():
    """A real SLURM of one node with four cores, on loopback."""
    node = Host(socket.gethostname().partition(".")[0], "127.0.0.1")
    with start_slurm(node, [node], ONE_NODE_SETTINGS) as slurm, pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SLURM_CONF", str(slurm.config_path))
        yield slurm


@pytest.fixture
def slurm(slurm_daemons):
    yield slurm_daemons
    slurm_daemons.clear_queue()


@pytest.fixture
def wrap_command(tmp_path, monkeypatch):
    """A function that puts a shell script before a SLURM command on PATH. In the script, `real` calls the command."""
    directory = tmp_path / "wrappers"
    directory.mkdir()
    monkeypatch.setenv("PATH", f"{directory}:{os.environ['PATH']}")

    def wrap(name, script):
        real_command = shutil.which(name, path=os.defpath)
        (directory / name).write_text(f'#!/bin/bash\nreal() {{ {real_command} "$@"; }}\ncd {directory}\n{script}\n')
        (directory / name).chmod(0o755)
        return directory

    return wrap


@pytest.fixture
def submit(tmp_path):
    """A function that submits a Python program in place of the driver, and returns the job's id."""

    def submit_program(program, profile):
        directories = {"run": tmp_path, "store": tmp_path / "store", "logs": tmp_path / "logs"}
        return prepare_submission([sys.executable, "-c", program], profile, **directories).submit()

    return submit_program


@pytest.fixture
def notifications():
    """The messages that the cluster has sent to the user."""
    return []


@pytest.fixture
def open_test_cluster(tmp_path, notifications):
    def open_with_defaults(profile, **options):
        directories = {"store": tmp_path / "store", "logs": tmp_path / "logs"}
        return open_cluster(profile, notify=notifications.append, **directories | options)

    return open_with_defaults


@pytest.fixture
def wait_for_result():
    """Wait for a future as the driver does."""

    def poll_future(cluster, future, timeout=60):
        wait_until(future.done, timeout, cluster.check_health)
        return future.result()

    return poll_future


@pytest.fixture
def start_driver(tmp_path):
    """Start a script with no main guard, which opens a cluster and gives a worker a task that never ends."""
    drivers = []

    def start(profile):
        script = f"""
            import pathlib, signal, sys, time
            from voxfactor.execution.clusters import *

            signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
            directory = pathlib.Path({str(tmp_path)!r})
            profile = {type(profile).__name__}.model_validate_json({profile.model_dump_json()!r})
            try:
                with open_cluster(profile, store=directory / "store", logs=directory / "logs", notify=print) as cluster:
                    future = cluster.client.submit(lambda: ((directory / "busy").touch(), time.sleep(600)))
                    while True:
                        cluster.check_health()
                        time.sleep(0.1)
            except KeyboardInterrupt:
                sys.exit(130)
        """
        (tmp_path / "driver.py").write_text(textwrap.dedent(script))
        (tmp_path / "temporary").mkdir()
        driver = psutil.Popen(
            [sys.executable, tmp_path / "driver.py"],
            env=os.environ | {"TMPDIR": str(tmp_path / "temporary")},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        drivers.append(driver)
        wait_until((tmp_path / "busy").exists)
        return driver

    yield start
    for driver in drivers:
        with suppress(psutil.NoSuchProcess):
            driver.kill()
        driver.communicate()


@pytest.fixture
def classify_ports():
    """A function that groups the listening ports of processes by whether they require mutual TLS."""

    def classify(processes):
        ports = {"tls": [], "plain": []}
        for process in processes:
            for connection in process.net_connections("inet"):
                if connection.status == psutil.CONN_LISTEN:
                    is_tls = requires_client_certificate("127.0.0.1", connection.laddr.port)
                    ports["tls" if is_tls else "plain"].append(connection.laddr)
        return ports

    return classify
