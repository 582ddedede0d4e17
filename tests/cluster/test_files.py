"""What can be checked of the files in deploy/ with no cloud and no Docker."""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile

import botocore.session
import botocore.validate
import pytest
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML

from tests.support import ROOT

DEPLOY = ROOT / "deploy"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"benchmarks", "tests"}
NEEDED = {"pyproject.toml", "constraints.txt", "README.md", *PACKAGES}


def cluster_file(name):
    """With Ray's defaults filled in."""
    return prepare_config(YAML(typ="safe").load(DEPLOY / name))


def shell_accepts(script):
    return subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0


@pytest.mark.parametrize("name", ["ssh.yaml", "aws.yaml"])
def test_a_cluster_file_is_valid_and_takes_no_command_from_rays_defaults(name):
    config, text = cluster_file(name), (DEPLOY / name).read_text()
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert set(config["file_mounts"].values()) == NEEDED | {"deploy"}
    for role in ("head", "worker"):
        commands = config[f"{role}_setup_commands"] + config[f"{role}_start_ray_commands"]
        assert all(command in text and shell_accepts(command) for command in commands)
        assert "deploy/install.sh" in commands[-2]
        assert commands[-1].endswith(f"deploy/start.sh {role}")


def test_aws_has_a_stable_head_and_spot_workers_that_ec2s_schema_accepts():
    config = cluster_file("aws.yaml")
    head, spot = (config["available_node_types"][name] for name in ("head", "spot"))
    assert config["head_node_type"] == "head" and len(config["available_node_types"]) == 2
    assert "InstanceMarketOptions" not in head["node_config"]
    assert spot["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert spot["min_workers"] == 0 < spot["max_workers"]
    ec2 = botocore.session.Session().get_service_model("ec2")  # read from disk
    request = ec2.operation_model("RunInstances").input_shape
    for node in (head["node_config"], spot["node_config"]):
        botocore.validate.validate_parameters(node | {"MinCount": 1, "MaxCount": 1}, request)
        assert node["InstanceType"] in request.members["InstanceType"].enum


def test_the_dockerfile_copies_what_exists_and_installs_extras_that_exist():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    steps = [line.split(" ", 1) for line in lines if line and not line.startswith("#")]
    assert {word for word, _ in steps} <= {"FROM", "COPY", "RUN", "USER", "ENV", "WORKDIR", "CMD"}
    assert all(shell_accepts(rest) for word, rest in steps if word == "RUN")
    copied = {rest.split()[0] for word, rest in steps if word == "COPY"}
    assert copied <= {".", "--from=wheel", *NEEDED}
    [install] = [rest for _, rest in steps if rest.startswith("pip install")]
    extras = shlex.split(install)[-1].partition("[")[2].rstrip("]").split(",")
    assert set(extras) <= PROJECT["project"]["optional-dependencies"].keys()


@pytest.mark.slow
def test_the_docker_context_is_enough_to_build_a_whole_wheel(tmp_path):
    first, *rules = (ROOT / ".dockerignore").read_text().split()
    allowed = {rule[1:] for rule in rules if rule.startswith("!")}
    assert (first, allowed) == ("*", NEEDED)
    for name in allowed:
        (shutil.copytree if name in PACKAGES else shutil.copy)(ROOT / name, tmp_path / name)
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "."]
    subprocess.run(build, cwd=tmp_path, check=True, env=os.environ | {"PIP_NO_INDEX": "1"})
    [wheel] = tmp_path.glob("*.whl")
    files = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0] for name in files} > PACKAGES
    assert "perilune/presets/fast.yaml" in files
