"""Runs in a bucket of a real S3 server, SeaweedFS, on loopback."""

import json
import os
import time

import psutil
import pytest
import s3fs

import perilune as api
from perilune import leases
from perilune.checkpoints import Checkpoints
from perilune.run_folder import RunFolder
from perilune.runtimes import janitor
from perilune_core.errors import BadInput, RunFailed
from perilune_core.files import names_in
from tests.support import (
    PERILUNE,
    TOYS,
    LiveRun,
    free_port,
    perilune,
    quick_run,
    toy_command,
    wait_for,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weed")
    keys = {"accessKey": "test", "secretKey": "test-secret"}
    identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    options = ["-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.config=s3.json"]
    options += ["-master.telemetry=false", "-s3.port.iceberg=0", "-volume.minFreeSpace=0"]
    options += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    options += ["-master.volumeSizeLimitMB=64", *(f"-{name}={n}" for name, n in ports.items())]
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        patch.setenv("AWS_ACCESS_KEY_ID", keys["accessKey"])
        patch.setenv("AWS_SECRET_ACCESS_KEY", keys["secretKey"])
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "*")
        server = psutil.Popen(["weed", "server", *options], cwd=folder, stdout=log, stderr=log)
        try:
            wait_for(lambda: ports["s3.port"] in [c.laddr.port for c in server.net_connections()])
            s3fs.S3FileSystem().mkdir("runs")
            yield "s3://runs"
        finally:
            janitor.kill([server])


def test_a_run_survives_the_loss_of_its_machine(bucket, tmp_path):
    url = f"{bucket}/my run[1]"
    command = [PERILUNE, *toy_command("Homing", url, "steps=1e9", "checkpoint.every_seconds=1")]
    run = LiveRun(url, [*command, "--local"], log=tmp_path / "log")
    try:
        run.wait_until(lambda status: status["best_return"] and status["env_steps"] > 3000)
        assert "already exists" in perilune(*command[1:], expect=2).stderr
        elsewhere = os.environ | {"XDG_STATE_HOME": str(tmp_path / "another machine")}
        assert "in use" in perilune("resume", url, "--trust", env=elsewhere, expect=2).stderr
        assert not [path for path in run.folder.path.iterdir() if "token" in path.name]
        steps = run.status()["env_steps"] + 2000
    finally:
        run.kill()
    resumed = perilune("resume", url, "--trust", "--local", "--steps", steps, env=elsewhere).stdout
    assert "restored step" in resumed and f"finished at {steps:,} steps" in resumed
    logged = [line["env_steps"] for line in run.folder.read_evaluations()]
    assert logged == sorted(set(logged)) and logged[0] == 1000 and logged[-1] == steps
    assert sum("manifest" in name for name in names_in(run.folder.checkpoints / "last")) in (1, 2)
    assert json.loads(perilune("status", url, "--json").stdout)["status"] == "finished"
    assert json.loads(perilune("eval", url, "--trust", "--json").stdout)["return_mean"] > -2
    assert api.load_policy(url).act([1.0]) < 0
    assert not perilune("report", url, "--out", tmp_path / "report.html").stderr


def test_a_supervisor_that_was_cut_off_writes_nothing_once_replaced(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1)
    monkeypatch.setattr(leases, "RENEW_SECONDS", 600)
    old = RunFolder(f"{bucket}/contested")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    new = RunFolder(f"{bucket}/contested")
    with old.held(new=True):
        time.sleep(1)
        old.write(old.summary, b"old")  # late, but nobody else has come
        with new.held(new=False), pytest.raises(RunFailed, match="taken over"):
            old.write(old.summary, b"too late")
    assert new.summary.read_bytes() == b"old"


def test_wrong_credentials_and_a_wrong_scheme_are_named(bucket):
    wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    done = perilune(*toy_command("Homing", f"{bucket}/refused"), env=wrong, expect=2)
    assert "credentials" in done.stderr and "Traceback" not in done.stderr
    with pytest.raises(BadInput, match="cannot reach"):
        RunFolder("s4://runs/typo")


@pytest.mark.parametrize("call", ["ls", "cat_file"])
def test_a_request_that_fails_is_not_taken_for_a_missing_checkpoint(bucket, monkeypatch, call):
    url = f"{bucket}/flaky-{call}"
    quick_run(f"{TOYS}:Homing", url, 300)
    folder = RunFolder(url)
    store, real = Checkpoints(folder), getattr(folder.path.fs, call)

    def failing(path, **options):
        if "manifest" not in path:
            raise OSError("slow down")
        return real(path, **options)

    monkeypatch.setattr(folder.path.fs, call, failing)
    with pytest.raises(OSError, match="slow down"):
        store.open(pytest.fail)
