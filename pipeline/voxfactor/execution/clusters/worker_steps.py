"""Workers in job steps of the allocation that contains the driver.

Each node has its own `srun`, so the nodes can differ in size, and the loss of one does not stop the others.
"""

import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from voxfactor.errors import ClusterError
from voxfactor.execution.clusters.allocation import Allocation
from voxfactor.execution.clusters.base import ClusterContext
from voxfactor.execution.clusters.job_scripts import SRUN_COMMAND, build_step_script
from voxfactor.execution.clusters.profiles import SlurmProfile
from voxfactor.execution.clusters.scheduler import WorkerTracker
from voxfactor.execution.clusters.slurm_commands import (
    MAX_REJECTED_ATTEMPTS,
    JobQueue,
    get_command_environment,
    run_command,
)
from voxfactor.execution.clusters.worker_pool import WorkerPool

STOP_TIMEOUT_SECONDS = 5


@dataclass
class _Step:
    name: str
    node: str
    cpu_count: int
    worker_count: int
    start_count: int = 0
    last_healthy_time: float = 0  # When the step started, or last had connected workers.


class WorkerSteps(WorkerPool):
    """Maintains one step on each node of `allocation`."""

    member_type = "step"

    def __init__(
        self,
        profile: SlurmProfile,
        context: ClusterContext,
        credentials_directory: Path,
        tracker: WorkerTracker,
        allocation: Allocation,
    ) -> None:
        super().__init__(profile, context, credentials_directory, tracker)
        self._job_number = allocation.job_number
        self._queue = JobQueue(None, "", self.retry_policy)
        self._processes: dict[str, subprocess.Popen[bytes]] = {}  # By step name.
        self._steps = []
        nodes = zip(self._expand_node_list(allocation.node_list), allocation.cpu_counts, strict=True)
        for index, (node, cpu_count) in enumerate(nodes):
            has_driver = node == allocation.local_node
            worker_count = profile.fit_worker_count(cpu_count, allocation.memory_bytes[index], has_driver=has_driver)
            self._steps.append(_Step(f"{self._job_number}.{index}", node, cpu_count, worker_count))
        self.size, self.worker_count = len(self._steps), sum(step.worker_count for step in self._steps)

    def start(self) -> None:
        nodes = ", ".join(f"{step.worker_count} on {step.node}" for step in self._steps)
        self._context.notify(f"Starting {self.worker_count} workers in job {self._job_number}: {nodes}")
        for step in self._steps:
            self._start_step(step)

    def poll(self) -> bool:
        for step in self._steps:
            self._check_connection(step)
        ended_steps = [step for step in self._steps if self._processes[step.name].poll() is not None]
        if not ended_steps:
            return False
        try:
            allocated_nodes = self._list_allocated_nodes()
        except ClusterError as error:
            if error.code != "slurm_failure" or not self._has_workers():
                raise
            return False
        for step in ended_steps:
            if step.node in allocated_nodes:
                self._restart_step(step)
            else:  # A job with --no-kill survives the failure of a node.
                self._context.notify(f"Node {step.node} has left job {self._job_number}; continuing without it")
                self._steps.remove(step)
        return True

    def stop(self) -> None:
        # `srun` forwards SIGUSR1, so the node can remove its scratch directory. On SIGTERM it kills the step.
        for signal_number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
            for process in self._processes.values():
                process.send_signal(signal_number)
            for process in self._processes.values():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, deadline - time.monotonic()))

    def _start_step(self, step: _Step) -> None:
        command = [*SRUN_COMMAND, f"--jobid={self._job_number}", "--job-name=voxfactor-worker", "--nodes=1"]
        command += ["--ntasks=1", f"--nodelist={step.node}", f"--cpus-per-task={step.cpu_count}"]
        worker_options = f"--name {step.name} --workers {step.worker_count}"
        with self.get_log_path(step.name).open("ab") as log_file:
            self._processes[step.name] = subprocess.Popen(
                [*command, "bash", "-c", build_step_script(self._profile, self._credentials_directory, worker_options)],
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                env=get_command_environment(),
                start_new_session=True,  # Only the driver receives Ctrl-C.
            )
        step.start_count += 1
        step.last_healthy_time = time.monotonic()

    def _restart_step(self, step: _Step) -> None:
        reason = f"on {step.node} exited with status {self._processes[step.name].returncode}"
        if step.name not in self._tracker.worker_counts and step.start_count == MAX_REJECTED_ATTEMPTS:
            raise self.make_error("worker_failed", step.name, f"{reason} before its workers connected")
        self._record_loss(step.name, reason)
        self._start_step(step)

    def _check_connection(self, step: _Step) -> None:
        """End a step that has had no workers for `start_timeout`. Raise ClusterError if it never had any."""
        worker_count, process = self._tracker.worker_counts.get(step.name), self._processes[step.name]
        if worker_count:
            step.last_healthy_time = time.monotonic()
        elif process.poll() is None and time.monotonic() - step.last_healthy_time > self._profile.start_timeout:
            if worker_count is None:
                raise self._make_start_timeout_error(step.name)
            process.terminate()

    def _list_allocated_nodes(self) -> list[str]:
        status = self._queue.get_status(self._job_number)
        if status.state != "RUNNING":
            message = f"the allocation has ended ({status.state}); run the same command in a new one to resume"
            raise ClusterError("allocation_ended", f"job {self._job_number}", message)
        return self._expand_node_list(status.node_list)

    def _expand_node_list(self, node_list: str) -> list[str]:
        return run_command(["scontrol", "show", "hostnames", node_list], self.retry_policy).split()
