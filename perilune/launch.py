"""Everything around a supervisor: the last checks, the endpoints, the signals and the summary."""

import contextlib
import itertools
import os
import re
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from perilune import config
from perilune.checkpoints import Checkpoints
from perilune.control import serve_control
from perilune.discovery import announced
from perilune.ledger import Ledger, Totals
from perilune.prefill import prefill_rows
from perilune.progress import Display
from perilune.replay_site import replay_site
from perilune.run_folder import RunFolder
from perilune.runtimes.cluster import cluster, has_session
from perilune.runtimes.embedded import embedded_ray
from perilune.runtimes.hosting import LocalRuntime, Runtime
from perilune.shipping import lent_objects
from perilune.stopping import Listener, StopRequests
from perilune.summary import write_summary
from perilune.supervisor import Start, Supervisor
from perilune.tensorboard_log import TensorBoardLog
from perilune.web import serve_web
from perilune_core.arrays import row_count
from perilune_core.errors import BadInput, RunFailed
from perilune_core.files import Record, as_json, write_whole
from perilune_core.reports import LearnerState
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from replay_server import wire
from replay_server.rpc import Endpoint
from replay_server.stubs import replay_pb2 as pb
from replay_server.table import require_room
from replay_server.tokens import Tokens


@dataclass(frozen=True)
class Session:
    """How this start of a run is made. None of it is stored with the run."""

    local: bool = False
    address: str | None = None
    began: float = field(default_factory=time.monotonic)
    on_evaluation: Callable[[Record], object] | None = None
    quiet: bool = False

    @property
    def joins_cluster(self) -> bool:
        return not self.local and bool(self.address or has_session())


class Ending(NamedTuple):
    settings: RunSettings
    signal: int | None  # that stopped the run


def default_folder(settings: RunSettings) -> str:
    names = (name.rpartition(":")[2] for name in (settings.env.id, settings.algorithm.name))
    stem = re.sub(r"[^\w-]+", "-", "-".join(names))
    path = f"runs/{stem}-{settings.seed}-{time.strftime('%Y%m%d-%H%M%S')}"
    return next(p for n in itertools.count(1) if not os.path.exists(p := path + f"-{n}" * (n > 1)))


def train(settings: RunSettings, spaces: Spaces, folder: RunFolder, session: Session) -> Ending:
    folder.require_unused()
    counters = pb.TableState(anchor_steps=settings.replay.warmup_steps)
    start = Start(Checkpoints(folder), LearnerState(), counters, unscored=[])
    return launch(Ledger(settings, Totals(), session.began), spaces, folder, start, session)


def launch(
    ledger: Ledger, spaces: Spaces, folder: RunFolder, start: Start, session: Session
) -> Ending:
    """Nothing is written until every check has passed. A resumed run's folder is held already."""
    settings, tokens, stop, local = ledger.settings, Tokens(), StopRequests(), session.local
    ledger.scale(settings.workers.count, settings.workers.auto)
    if local and (session.address or settings.workers.auto):
        raise BadInput("--local is one process: give no --address, and a number for --workers")
    ledger.on_cluster = session.joins_cluster
    worker_gpu = getattr(settings.algorithm, "worker_gpu", 0)
    if (settings.learner.device == "cuda" or worker_gpu) and not ledger.on_cluster:
        _require_gpu()
    if not local:
        lent_objects(settings)
    if not settings.evaluation.episodes and settings.stop_at_return is not None:
        raise BadInput("--stop-at-return needs evaluations: raise evaluation.episodes")
    if not settings.workers.count and local:
        raise BadInput("with no workers, rows come over gRPC: drop --local")
    if (rounds := settings.algorithm.rounds()) and not rounds.episodes:
        each = wire.row_bytes(settings.algorithm.columns(spaces))
        if problem := wire.oversize(each * min(rounds.size, settings.steps)):
            raise BadInput(problem)
    imported = (
        0 if start.checkpoints.newest else sum(map(row_count, prefill_rows(settings, spaces)))
    )
    if imported > settings.steps and not settings.replay.address:
        capacity, prioritised = settings.replay.capacity, settings.replay.priority_exponent > 0
        require_room(spaces.transition_schema(), capacity, prioritised, imported + settings.steps)
    listener = Listener(session.on_evaluation, stop.ask)
    hearers = [TensorBoardLog(folder, ledger).note] if settings.metrics.tensorboard else []
    with contextlib.ExitStack() as stack:
        page = stack.enter_context(serve_web(folder.name, ledger))
        metrics = f"{page}metrics"
        joined = (
            stack.enter_context(cluster(session.address, settings)) if ledger.on_cluster else None
        )
        site = stack.enter_context(
            replay_site(settings, spaces, tokens, local, joined.host if joined else None)
        )
        port = stack.enter_context(serve_control(tokens, ledger, stop.ask))
        stack.enter_context(stop.on_signals())
        if ledger.starts == 1:
            stack.enter_context(folder.held(new=True))
        display = stack.enter_context(Display(ledger, session.quiet))
        stack.enter_context(announced(folder.location, metrics, display.warn))
        try:
            tokens.write(folder.tokens)
            replay = site.server.address if isinstance(site.server, Endpoint) else None
            addresses = {"metrics": metrics, "replay": replay, "control_port": port}
            write_whole(folder.addresses, as_json(addresses))
            write_summary(folder, ledger)
            folder.write(folder.config, config.to_yaml(settings).encode())
            display.say(f"{settings.algorithm.name} on {settings.env.id}, {settings.steps:,} steps")
            display.say(f"run      {folder.path}\nwatch    {page}\nmetrics  {metrics}")
            if imported:
                kept = min(imported, settings.replay.capacity)
                display.say(f"prefill  the newest {kept:,} of {imported:,} rows")
            with (
                contextlib.nullcontext(joined)
                if joined
                else runtime_for(settings, session) as runtime
            ):
                supervisor = Supervisor(ledger, spaces, folder, runtime, site, start, display)
                ledger.status = supervisor.run(stop.count, [*hearers, listener.hear])
            write_summary(folder, ledger)
        except BaseException as error:
            ledger.status = "failed"
            with contextlib.suppress(OSError, RunFailed):
                write_summary(folder, ledger, error=str(error))
            if isinstance(error, OSError):
                raise RunFailed(
                    f"{error}. Mend that, then `perilune resume {folder.path}`."
                ) from error
            raise
        finally:
            folder.addresses.unlink(missing_ok=True)
            folder.tokens.unlink(missing_ok=True)
        best = "" if ledger.best_return is None else f", best return {ledger.best_return:.1f}"
        reached = f"{ledger.totals.env_steps:,} steps after {ledger.seconds:.0f} s"
        display.say(f"{ledger.status} at {reached}{best}")
        if ledger.status == "finished" and not ledger.totals.updates:
            display.warn(
                "no update was made, so the policy is untrained. Raise --steps past the warm-up, "
                "and for a board game past the end of the first of its workers.envs games."
            )
        command = "eval" if ledger.status == "finished" else "resume"
        display.say(f"next     perilune {command} {shlex.quote(str(folder.path))}")
    if listener.error:
        raise listener.error
    return Ending(settings, stop.signal)


def runtime_for(
    settings: RunSettings, session: Session
) -> contextlib.AbstractContextManager[Runtime]:
    if session.local:
        return contextlib.nullcontext(LocalRuntime())
    return cluster(session.address, settings) if session.joins_cluster else embedded_ray(settings)


def _require_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        raise BadInput(
            "the run asks for a GPU, but torch finds no GPU here: use --device cpu or auto, "
            "and no algorithm.worker_gpu"
        )
