"""A terminal and a server on two hosts of their own, joined by a slow and lossy link that breaks."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import pytest

from networking import MID_TURN_S, outcomes, pair, terminal, undisturbed
from support import COMMAND, wait_for

SERVER, TERMINAL = "10.99.0.1", "10.99.0.2"  # these exist only inside the namespaces below
DELAY_MS = 40
ROUND_TRIPS = f"""
import socket, time
for _ in range(5):
    began = time.monotonic()
    socket.socket().connect_ex(({SERVER!r}, 9))
    print(1000 * (time.monotonic() - began))
"""

pytestmark = pytest.mark.skipif(
    sys.platform != "linux"
    or os.geteuid() != 0
    or not all(map(shutil.which, ("ip", "nft", "vde_switch", "wirefilter"))),
    reason="needs root on Linux, with iproute2, nftables, vde-switch and vde-wirefilter",
)


class Hosts:
    """The link runs through wirefilter, since not every kernel has netem."""

    def __init__(self, stack, launch):
        self.server, self.terminal, wire = (self._host(stack, name) for name in ("server", "terminal", "wire"))
        for host, address, side in ((self.server, SERVER, "a"), (self.terminal, TERMINAL, "b")):
            commands = f"""
                link add bridge{side} type bridge
                tuntap add tap{side} mode tap
                link add veth{side} type veth peer name eth0 netns {host[-1]}
                link set tap{side} master bridge{side} up
                link set veth{side} master bridge{side} up
                link set bridge{side} up
            """
            run(wire, "ip", "-batch", "-", input=commands.strip())
            run(host, "ip", "-batch", "-", input=f"addr add {address}/24 dev eth0\nlink set eth0 up\nlink set lo up")
        switch = f"{stack.enter_context(tempfile.TemporaryDirectory())}/switch"
        launch("--hub", "--tap", "tapa", "--sock", switch, program=(*wire, "vde_switch"), stdin=subprocess.PIPE)
        wait_for(lambda: os.access(f"{switch}/ctl", os.F_OK))
        delay = ["-v", f"{switch}:tap://tapb", "-d", f"{DELAY_MS}+10"]
        launch(*delay, program=(*wire, "wirefilter"), stdin=subprocess.PIPE)

    @staticmethod
    def _host(stack, name):
        namespace = f"whovox-{os.getpid()}-{name}"
        subprocess.run(["ip", "netns", "add", namespace], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", namespace])
        return ("ip", "netns", "exec", namespace)

    def drop(self, to_server, to_terminal):
        """The percentage of packets that are lost each way."""
        for host, percent in ((self.server, to_server), (self.terminal, to_terminal)):
            rule = f"iifname eth0 numgen inc mod {100 // percent} 0 counter drop" if percent else ""
            chain = f"chain input {{ type filter hook input priority 0; {rule}\n }}"
            run(host, "nft", "-f", "-", input=f"flush ruleset\ntable inet faults {{ {chain}\n }}")

    def has_dropped(self):
        return all(
            "counter packets 0 " not in run(host, "nft", "list", "ruleset") for host in (self.server, self.terminal)
        )


def run(host, *command, **options):
    return subprocess.check_output([*host, *command], text=True, **options)


@pytest.fixture
def hosts(launch):
    with ExitStack() as stack:
        yield Hosts(stack, launch)


def test_partitions_loss_and_delay_lose_nothing_and_repeat_nothing(hosts, launch, serve, light, tmp_path):
    server = serve(bind=f"tcp://{SERVER}:7600", program=(*hosts.server, COMMAND))
    round_trips = run(hosts.terminal, sys.executable, "-c", ROUND_TRIPS)
    assert statistics.median(map(float, round_trips.split())) > DELAY_MS

    hosts.drop(10, 10)
    kitchen = terminal(launch, server.address, pair(tmp_path, "kitchen"), before=hosts.terminal)
    kitchen.play(MID_TURN_S, verdicts=1)

    # The server goes on answering, and the terminal hears nothing of it.
    hosts.drop(0, 100)
    kitchen.play(13)
    wait_for(lambda: len(outcomes(server.records)) == 2)
    hosts.drop(100, 100)
    kitchen.play(22)
    wait_for(lambda: "Lost the connection" in kitchen.process.err and "kitchen has left" in server.err)
    assert len(kitchen.outcomes) == 1

    hosts.drop(10, 10)
    assert kitchen.finish() == undisturbed(light) == outcomes(server.records)
    assert hosts.has_dropped()
