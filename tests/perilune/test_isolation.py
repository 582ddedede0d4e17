import ipaddress
import os
import re
import subprocess

import pytest

from tests.support import PERILUNE, SEALED

ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.slow
def test_a_default_run_binds_and_contacts_only_loopback_and_leaves_home_alone(out, tmp_path):
    """It runs where loopback is the only network, so a fault here could not reach anything."""
    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    traced = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=bind,connect,sendto,sendmsg,sendmmsg",
        "-s0",
        "-o",
        trace,
    ]
    train = [PERILUNE, "train", "--steps", "6000", "--out", out]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    subprocess.run([*SEALED, *traced, *train], env=environment | {"HOME": str(home)}, check=True)

    calls = [line for line in trace.read_text().splitlines() if ADDRESS.search(line)]
    assert sum("bind(" in line for line in calls) > 5
    assert [line for line in calls if not is_loopback("".join(ADDRESS.findall(line)[0]))] == []
    assert [line for line in calls if re.search(r"htons\((53|80|443)\)", line)] == []
    assert list(home.iterdir()) == []
