"""Test hosts: network namespaces on the private bridge that `run_slurm_tests.sh --multi-node` creates.

Each namespace belongs to a process and has no name, so nothing is mounted, and it ends with its last process.
"""

import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from ..slurm_site import Host, wait_until

BRIDGE = "cluster0"
DROP_CAPABILITIES = ("setpriv", "--inh-caps=-all", "--ambient-caps=-all")
LOGIN_HOST = Host("10.77.0.1", "10.77.0.1", DROP_CAPABILITIES)


def run_ip(*arguments, launcher=()):
    subprocess.run([*launcher, "ip", *arguments], check=True)


def set_link(host, state):
    """Set the bridge's end of a host's link "up" or "down". The host itself sees only that packets are lost."""
    run_ip("link", "set", "dev", f"veth-{host.name}", state)


def read_namespace(process_id):
    with suppress(OSError):
        return Path(f"/proc/{process_id}/ns/net").readlink()


def list_processes(host):
    """Return the processes in a host's network namespace."""
    return [process for process in psutil.process_iter() if read_namespace(process.pid) == host.namespace]


def kill_processes(host):
    """Kill the processes of a host, and return how many there were."""
    processes = list_processes(host)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return len(processes)


@contextmanager
def create_host(name, address):
    """Yield a host on the bridge, and kill its processes afterwards. Its host name is `address`, which needs no DNS."""
    if BRIDGE not in psutil.net_if_addrs():
        pytest.skip("needs the private network that `make test-multi-node` creates")
    command = ["unshare", "--net", "--uts", "sh", "-c", "echo ready; exec cat"]
    with ExitStack() as stack:
        owner = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert owner.stdout.readline() == b"ready\n"
        # Linux reuses the number of a namespace that has ended. While this file is open, it identifies only this one.
        stack.enter_context(Path(f"/proc/{owner.pid}/ns/net").open("rb"))
        launcher = "nsenter", f"--target={owner.pid}", "--net", "--uts"
        host, link = Host(name, address, (*launcher, *DROP_CAPABILITIES), read_namespace(owner.pid)), f"veth-{name}"
        assert host.namespace not in (None, read_namespace("self"))
        stack.callback(wait_until, lambda: not kill_processes(host))

        run_ip("link", "add", "name", link, "type", "veth", "peer", "name", "eth0", "netns", str(owner.pid))
        stack.callback(run_ip, "link", "delete", "dev", link)
        run_ip("link", "set", "dev", link, "master", BRIDGE, "up")
        # A constant hardware address keeps the other hosts' ARP entries valid when an address is used again.
        hardware_address = "02:00:" + socket.inet_aton(address).hex(":")
        run_ip("link", "set", "dev", "eth0", "address", hardware_address, "up", launcher=launcher)
        run_ip("link", "set", "dev", "lo", "up", launcher=launcher)
        run_ip("address", "add", f"{address}/16", "dev", "eth0", launcher=launcher)
        subprocess.run([*launcher, "hostname", address], check=True)
        yield host
