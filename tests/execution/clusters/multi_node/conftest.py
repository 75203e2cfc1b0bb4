from contextlib import ExitStack

import pytest

from ..slurm_site import start_slurm
from .network import LOGIN_HOST, create_host

# Two character devices stand in for each node's GPUs, so that SLURM allocates them and sets CUDA_VISIBLE_DEVICES.
GRES_CONF = "Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n"
SETTINGS = """\
PreemptType=preempt/partition_prio
SlurmdTimeout=20
GresTypes=gpu
NodeName=DEFAULT CPUs=3 RealMemory=16000 Gres=gpu:2
"""


@pytest.fixture
def nodes(worker_id):
    """Three hosts. Each process of pytest-xdist has its own names and addresses."""
    process_index = 0 if worker_id == "master" else int(worker_id.removeprefix("gw"))
    with ExitStack() as stack:
        yield [
            stack.enter_context(create_host(f"rack{process_index}n{index}", f"10.77.{process_index + 1}.{index}"))
            for index in (1, 2, 3)
        ]


@pytest.fixture
def extra_settings():
    """Lines of slurm.conf, which a test can parametrise."""
    return "PreemptMode=CANCEL"


@pytest.fixture
def slurm(nodes, extra_settings, monkeypatch):
    """A new SLURM of three nodes, with its controller on the login host."""
    with start_slurm(LOGIN_HOST, nodes, SETTINGS + extra_settings, gres=GRES_CONF) as slurm:
        monkeypatch.setenv("SLURM_CONF", str(slurm.config_path))
        yield slurm
