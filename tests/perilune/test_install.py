"""Installed outside the checkout. The libraries are this environment's, to save gigabytes."""

import shutil
import site
import subprocess
import sys
import venv

import pytest

from tests.support import ROOT, SMALL, TOYS


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_trains_beside_a_users_own_learner_and_actors(source, tmp_path):
    checkout = tmp_path / "checkout"
    shutil.copytree(
        ROOT,
        checkout,
        ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__"),
    )
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", cwd=checkout)
        [package] = checkout.glob("dist/*.whl")
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            run("git", *arguments, cwd=checkout)
        package = f"git+file://{checkout}"
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        package,
        cwd=tmp_path,
    )
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    shutil.rmtree(checkout)

    project = tmp_path / "my project"
    (project / "actors").mkdir(parents=True)
    (project / "learner.py").write_text("MINE = True")
    (project / "actors" / "__init__.py").write_text("MINE = True")
    (project / "world.py").write_text(
        f"{TOYS.read_text()}\nimport actors, learner, perilune\n"
        f"assert actors.MINE and learner.MINE and perilune.__file__.startswith({str(packages)!r})"
    )
    command = [python.with_name("perilune")] if source == "wheel" else [python, "-m", "perilune"]
    arguments = ["--env", "world.py:Homing", "--steps", 1000, *(f"--set={s}" for s in SMALL)]
    assert "finished at 1,000 steps" in run(*command, "train", *arguments, cwd=project)
