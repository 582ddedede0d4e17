"""`submit` with a stand-in for `ray`, whose head is a folder. tests/cluster has the real one."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from perilune import submit
from perilune_core.errors import BadInput
from tests.support import ROOT, perilune

CLUSTER = ROOT / "deploy" / "ssh.yaml"


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    (folder / "envs").mkdir(parents=True)
    for path in (folder / "envs" / "my world.py", tmp_path / "outside.py"):
        path.write_text("from gymnasium.envs.classic_control import PendulumEnv as World")
    for name in ("envs/sibling.py", "map.txt", "notes.txt"):
        (folder / name).touch()
    (folder / "run.yaml").write_text(f"env: {{id: '{folder}/envs/my world.py:World'}}")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return folder


@pytest.fixture
def head(project, tmp_path, monkeypatch):
    """The folder in which commands run there."""
    ray, programs = tmp_path / "ray", Path(sys.executable).parent
    ray.write_text(
        f"#!/bin/bash\necho 'Fetched IP'; export HOME={tmp_path} PATH={programs}:$PATH; cd\n"
        'if [[ $1 == exec ]]; then bash -c "${@: -1}"; else cp -r "${@: -2:1}." "${@: -1}"; fi'
    )
    ray.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    return tmp_path / submit.FOLDER


def test_a_run_takes_its_settings_code_and_data_by_relative_paths(project):
    arguments, files = submit.prepare(["train", f"{project}/run.yaml", "--set=env.files=[map.txt]"])
    assert set(map(str, files)) == {"run.yaml", "envs/my world.py", "envs/sibling.py", "map.txt"}
    assert arguments == [
        *("train", "--address", "auto", "./run.yaml", "--set=env.files=[map.txt]"),
        *("--set", 'env.id="envs/my world.py:World"'),
    ]


def test_a_resumed_run_takes_only_code_that_is_named_again(project):
    assert submit.prepare(["resume", "x", "--trust"])[1] == []
    _, files = submit.prepare(["resume", "x", "--env", "envs/my world.py:World"])
    assert Path("envs/my world.py") in files


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "one of: train, resume"),
        (["presets"], "one of: train, resume"),
        (["train", "--local"], "leave out --local"),
        (["resume", "x", "--address", "auto"], "leave out --local and --address"),
        (["train", "--env", "../outside.py:World"], "outside the current folder"),
        (["train", "--env", "missing.py:Env"], "cannot make the environment"),
        (["train", "run.yaml", "--set", "stepz=1"], "Did you mean steps"),
        (["resume", "x", "--env", "missing.py:Env"], "pass --trust"),
    ],
)
def test_bad_input_is_refused_before_anything_is_copied(head, arguments, message):
    with pytest.raises(BadInput, match=message):
        submit.submit(CLUSTER, arguments)
    assert not head.exists()


def test_a_settings_file_is_no_cluster_file(project):
    assert "not a cluster file" in perilune("submit", "run.yaml", "status", "x", expect=2).stderr


def test_a_head_out_of_reach_is_named_with_the_cause(head):
    cause = "ssh: connect to host head port 22: No route to host"
    (head.parent / "ray").write_text(f"#!/bin/sh\necho '{cause}'; echo Error: failed; exit 1")
    with pytest.raises(BadInput, match=f"{cause}\nCheck that `ray up"):
        submit.submit(CLUSTER, ["status", "x"])


def test_arguments_stay_text_and_the_exit_status_comes_back(head, capsys):
    name = "it's $(touch a) `touch b`; {0} *"
    assert submit.submit(CLUSTER, ["status", name]) == 2
    out, err = capsys.readouterr()
    assert out == "" and err.startswith(f"error: {name} is not a run folder")


def test_json_from_the_head_comes_alone(head, capsys):
    shutil.copytree(ROOT / "tests" / "stored_runs" / "format-1", head / "runs" / "old")
    assert submit.submit(CLUSTER, ["status", "runs/old", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["env_steps"] > 0
