"""Clusters that run a plan's tasks: local processes, SLURM jobs, or an existing Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from voxfactor.execution.clusters.allocation import Allocation
from voxfactor.execution.clusters.base import Cluster, ClusterContext, Terminated, ignore_signals, raise_on_sigterm
from voxfactor.execution.clusters.logs import redirect_dask_logs, save_performance_report
from voxfactor.execution.clusters.profiles import AttachedProfile, LocalProfile, Profile, SlurmProfile, choose_profile

__all__ = [
    "Allocation",
    "AttachedProfile",
    "Cluster",
    "LocalProfile",
    "Profile",
    "SlurmProfile",
    "Terminated",
    "choose_profile",
    "open_cluster",
]


@contextmanager
def open_cluster(
    profile: Profile,
    *,
    store: Path,
    logs: Path,
    notify: Callable[[str], None],
    performance_report: Path | None = None,
    audio_paths: Sequence[str] = (),
) -> Iterator[Cluster]:
    """Start or connect to a cluster, and release its resources whether the run finishes, fails or is interrupted.

    `store` and `logs` are directories, and `notify` receives messages for the user. Dask's performance report is saved
    at `performance_report` if the run finishes. Workers on other machines must be able to read `audio_paths`.
    """
    is_profiling = performance_report is not None
    context = ClusterContext(store.absolute(), logs.absolute(), notify, is_profiling, audio_paths)
    with raise_on_sigterm():
        exit_stack = ExitStack()
        try:
            exit_stack.enter_context(redirect_dask_logs(context.log_directory / "scheduler.log"))
            cluster = _start_cluster(profile, context, exit_stack)
            with save_performance_report(cluster.client, performance_report):
                yield cluster
        finally:
            with ignore_signals():
                exit_stack.close()


def _start_cluster(profile: Profile, context: ClusterContext, exit_stack: ExitStack) -> Cluster:
    # These modules import Dask, which commands that only read a profile do not need.
    match profile:
        case LocalProfile():
            from voxfactor.execution.clusters.local import LocalCluster

            return LocalCluster(profile, context, exit_stack)
        case SlurmProfile():
            from voxfactor.execution.clusters.slurm import SlurmCluster

            return SlurmCluster(profile, context, exit_stack)
        case AttachedProfile():
            from voxfactor.execution.clusters.attached import AttachedCluster

            return AttachedCluster(profile, context, exit_stack)
