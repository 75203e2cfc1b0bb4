"""Real SLURM daemons, run without privileges from a temporary directory."""

import getpass
import os
import random
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

SLURM_CONF = """\
ClusterName={cluster}
SlurmctldHost={controller.name}({controller.address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={munge_socket},cred_expire=20
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool-%n
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
MpiDefault=none
MailProg=/bin/true
{settings}
{nodes}
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 State=UP
"""


def wait_until(condition, timeout=60, on_poll=lambda: None):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        on_poll()
        time.sleep(0.2)
    return result


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    launcher: tuple[str, ...] = ()
    """The prefix of a command that runs on this host."""
    namespace: Path | None = None
    """The identity of its network namespace, if it has its own."""


def find_program(name):
    """Return the path of a daemon. Skip the test if it is not installed, or would run as root."""
    if os.geteuid() == 0:
        pytest.skip("slurmd must not run as root; `make test-slurm` runs these tests as nobody")
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"{name} is not installed")


@contextmanager
def start_daemon(host, program, *arguments, directory):
    """Yield the process of a daemon whose SLURM configuration and log are in `directory`."""
    command = [*host.launcher, find_program(program), *arguments]
    environment = os.environ | {"SLURM_CONF": str(directory / "slurm.conf")}
    with (directory / f"{program}-{host.name}.log").open("ab") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=directory, env=environment)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def find_free_ports(count):
    """Return ports below Linux's ephemeral range, which no outgoing connection takes while their daemon is down."""
    used_ports = {connection.laddr.port for connection in psutil.net_connections() if connection.laddr}
    return random.SystemRandom().sample(sorted(set(range(10000, 32768)) - used_ports), count)


@contextmanager
def create_daemon_directory():
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp", ignore_cleanup_errors=True) as name:
        Path(name).chmod(0o711)  # munged requires that all users can reach its socket.
        yield Path(name)


@contextmanager
def start_munge(host):
    """Yield the socket of a new `munged`."""
    with create_daemon_directory() as directory:
        (directory / "munge.key").touch(mode=0o600)
        (directory / "munge.key").write_bytes(os.urandom(128))
        munge_socket = directory / "munge.sock"
        files = [f"--{kind}-file={directory}/munge.{kind}" for kind in ("key", "pid", "seed")]
        # In a user namespace /tmp appears to belong to nobody, which munged accepts only with --force.
        with start_daemon(host, "munged", "-F", "--force", f"--socket={munge_socket}", *files, directory=directory):
            wait_until(munge_socket.exists)
            yield munge_socket


class Slurm:
    """Runs SLURM commands independently of voxfactor."""

    def __init__(self, directory, controller, nodes, exit_stack):
        self.directory, self.config_path, self.nodes = directory, directory / "slurm.conf", nodes
        self._controller, self._exit_stack = controller, exit_stack

    def __call__(self, *command, check=True):
        environment = {"PATH": os.defpath, "SLURM_CONF": str(self.config_path)}
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert not (check and result.returncode), result.stderr
        return result.stdout.strip()

    def start_controller(self):
        daemon = start_daemon(self._controller, "slurmctld", "-D", directory=self.directory)
        self._controller_process = self._exit_stack.enter_context(daemon)

    def stop_controller(self):
        self._controller_process.terminate()
        self._controller_process.wait(60)

    def get_job_field(self, job, field):
        return self("squeue", "-h", "--states=all", "-j", job, "-O", f"{field}:200")

    def list_jobs(self, states="PENDING,RUNNING,COMPLETING", name="voxfactor-"):
        rows = (line.split() for line in self("squeue", "-h", f"--states={states}", "-o", "%i %j").splitlines())
        return sorted((job for job, job_name in rows if job_name.startswith(name)), key=int)

    def list_processes(self, job):
        """Return the processes of a job's script, excluding slurmstepd."""
        processes = (process for process in psutil.process_iter(["environ"]) if process.info["environ"])
        job_variables = {"SLURM_JOB_ID": job, "SLURM_CONF": str(self.config_path)}.items()
        return [process for process in processes if job_variables <= process.info["environ"].items()]

    def clear_queue(self):
        self("scancel", f"--user={os.getuid()}")
        wait_until(lambda: not self.list_jobs(name=""))


@contextmanager
def start_slurm(controller, nodes, settings, *, cluster="test", munge_socket=None, gres=""):
    """Yield a `Slurm` whose nodes are idle. `settings` are lines of slurm.conf, and `gres` is gres.conf."""
    with ExitStack() as stack:
        munge_socket = munge_socket or stack.enter_context(start_munge(controller))
        directory = stack.enter_context(create_daemon_directory())
        slurm = Slurm(directory, controller, nodes, stack)
        config = SLURM_CONF.format(
            cluster=cluster,
            controller=controller,
            ports=find_free_ports(2),
            user=getpass.getuser(),
            munge_socket=munge_socket,
            directory=directory,
            settings=settings,
            nodes="\n".join(f"NodeName={node.name} NodeAddr={node.address}" for node in nodes),
        )
        slurm.config_path.write_text(config)
        (directory / "gres.conf").write_text(gres)
        slurm.start_controller()
        node_daemons = [
            stack.enter_context(start_daemon(node, "slurmd", "-D", "-N", node.name, directory=directory))
            for node in nodes
        ]

        def are_nodes_idle():
            if any(daemon.poll() is not None for daemon in node_daemons):
                log = "".join(path.read_text() for path in directory.glob("slurmd-*.log"))
                pytest.skip(f"slurmd cannot start unprivileged here: {log[-400:]}")
            return slurm("sinfo", "-h", "-p", "main", "-o", "%t", check=False) == "idle"

        wait_until(are_nodes_idle)
        yield slurm


def requires_client_certificate(host, port, timeout=1):
    """Return whether a port uses TLS and sends no data to a client without a certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection((host, port), timeout=timeout) as connection:
        try:
            tls_connection = context.wrap_socket(connection)
        except OSError:
            return False
        with tls_connection:
            try:
                return not tls_connection.recv(1)  # Dask sends a handshake message to each client that it accepts.
            except (ssl.SSLError, ConnectionError):
                return True


def read_results(run_directory):
    """Return the bytes of a run's blocks, scores and metrics, by relative path."""
    files = [*run_directory.glob("store/*/*.zip"), *run_directory.glob("scores/*/*"), run_directory / "metrics.tsv"]
    return {str(file.relative_to(run_directory)): file.read_bytes() for file in files}
