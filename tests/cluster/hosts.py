"""Test hosts on this machine, each with its own network, processes, files and sshd.

They see the system's programs and this environment's libraries, read-only, and nothing else.
"""

import contextlib
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support import ROOT

USER, UID, HOME = "trainer", 1000, "/home/trainer"
VENV, KEY = f"{HOME}/.perilune/venv", f"{HOME}/.ssh/key"
CPUS = 3
SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", sys.base_prefix]


class Host:
    def __init__(self, root, address, key, mounts=()):
        self.root, self.address = root, address
        self._furnish(key)
        pairs = [(path, path) for path in SYSTEM if os.path.exists(path)]
        pairs += [(site.getsitepackages()[0], "/opt/libraries"), *mounts]
        namespaces = ["--net", "--pid", "--mount", "--uts", "--ipc", "--fork", "--kill-child"]
        boot = ["bash", Path(__file__).with_name("boot.sh"), root, root.name]
        self._process = psutil.Popen(
            ["unshare", *namespaces, *boot, *(path for pair in pairs for path in pair)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        )
        assert self._process.stdout.readline() == b"ready\n"
        self.pid = self._process.children()[0].pid

    def write(self, path, text, mode=0o644):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)

    def run(self, script, expect=0, seconds=400):
        """Runs a shell script as the user, in their home folder."""
        enter = ["nsenter", "--all", f"--target={self.pid}", f"--setuid={UID}", f"--setgid={UID}"]
        done = subprocess.run(
            [*enter, "bash", "-ec", f"cd; {script}"],
            env={"HOME": HOME, "PATH": f"{VENV}/bin:/usr/bin:/bin", "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=seconds,
        )
        assert expect in (None, done.returncode), done.stdout + done.stderr
        return done

    def ip(self, *commands):
        command = ["nsenter", "--net", f"--target={self.pid}", "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(commands), text=True, check=True)

    def programs(self):
        """The command lines of what runs here, besides the host's own shell and SSH."""
        lines = self.run("ps -N -C bash,ps,ssh,sshd,sshd-session -o args=", expect=None).stdout
        return lines.splitlines()

    def kill(self):
        """The end of process 1 takes every other with it."""
        self._process.stdin.close()
        self._process.stdout.close()
        self._process.wait(60)

    def _furnish(self, key):
        accounts = [("root", 0, "/"), ("sshd", 100, "/"), (USER, UID, HOME)]
        passwd = "".join(f"{name}:*:{n}:{n}::{home}:/bin/bash\n" for name, n, home in accounts)
        self.write("/etc/passwd", passwd)
        self.write("/etc/group", "tty:*:5:\n")
        self.write("/etc/nsswitch.conf", "hosts: files\n")
        self.write("/etc/hosts", f"127.0.0.1 localhost\n{self.address} {self.root.name}\n")
        self.write("/etc/host_key", key.read_text(), 0o600)
        self.write("/etc/sshd_config", "HostKey /etc/host_key\nPasswordAuthentication no\n")
        self.write("/etc/profile", f"export RAY_OVERRIDE_RESOURCES='{{\"CPU\": {CPUS}}}'\n")
        self.write(f"{HOME}/.ssh/authorized_keys", key.with_suffix(".pub").read_text())
        self.write(f"{HOME}/.bashrc", "")
        # With no package index, the environment starts with every library but Perilune itself.
        # The option's sense is inverted: "false" turns build isolation off.
        self.write("/etc/pip.conf", "[install]\nno-index = true\nno-build-isolation = false\n")
        python = os.path.realpath(sys.executable)
        subprocess.run([python, "-m", "venv", "--without-pip", f"{self.root}{VENV}"], check=True)
        self.add_library("libraries", "/opt/libraries")
        self.add_program("pip", "pip._internal.cli.main")
        self.add_program("ray", "ray.scripts.scripts")
        self.give_home()

    def add_library(self, name, path):
        self.write(f"{VENV}/lib/python3.{sys.version_info.minor}/site-packages/{name}.pth", path)

    def add_program(self, name, module):
        text = f"#!{VENV}/bin/python\nfrom {module} import main\nraise SystemExit(main())\n"
        self.write(f"{VENV}/bin/{name}", text, 0o755)

    def give_home(self):
        subprocess.run(["chown", "-hR", f"{UID}:{UID}", f"{self.root}{HOME}"], check=True)


@contextlib.contextmanager
def network(folder, nodes):
    """A laptop, with the checkout at /checkout, and nodes, on a bridge that leads nowhere else."""
    missing = [name for name in ("sshd", "ssh", "rsync", "ip", "ps") if not shutil.which(name)]
    assert os.geteuid() == 0 and not missing, f"test hosts need root, and programs: {missing}"
    key = folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with contextlib.ExitStack() as stack:
        laptop = Host(folder / "laptop", "10.77.0.1", key, [(ROOT, "/checkout")])
        stack.callback(laptop.kill)
        laptop.write(KEY, key.read_text(), 0o600)
        laptop.add_library("checkout", "/checkout")
        laptop.add_program("perilune", "perilune.cli")
        laptop.give_home()
        laptop.ip(
            "link add name switch type bridge",
            f"address add {laptop.address}/24 dev switch",
            "link set switch up",
        )
        hosts = []
        for number in range(nodes):
            host = Host(folder / f"node{number}", f"10.77.0.{10 + number}", key)
            stack.callback(host.kill)
            laptop.ip(
                f"link add name port{number} type veth peer name eth0 netns {host.pid}",
                f"link set port{number} master switch up",
            )
            host.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up")
            hosts.append(host)
        yield laptop, hosts
