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
from perilune.preflight import checked_prefill, require_possible
from perilune.progress import Display
from perilune.replay_site import replay_site
from perilune.run_folder import RunFolder
from perilune.runtimes.cluster import cluster, has_session
from perilune.runtimes.embedded import embedded_ray
from perilune.runtimes.hosting import LocalRuntime, Runtime
from perilune.stopping import Listener, StopRequests
from perilune.summary import write_summary
from perilune.supervisor import Start, Supervisor
from perilune.tensorboard_log import TensorBoardLog
from perilune.web import serve_web
from perilune_core.errors import BadInput, RunFailed
from perilune_core.files import Record, as_json, write_whole
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from perilune_core.user_code import LENT
from replay_server.rpc import Endpoint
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
    start = Start.fresh(Checkpoints(folder), settings)
    return launch(Ledger(settings, Totals(), session.began), spaces, folder, start, session)


def launch(
    ledger: Ledger, spaces: Spaces, folder: RunFolder, start: Start, session: Session
) -> Ending:
    """Nothing is written until every check has passed. A resumed run's folder is held already."""
    settings, tokens, stop, local = ledger.settings, Tokens(), StopRequests(), session.local
    ledger.scale(settings.workers.count, settings.workers.auto)
    if local and session.address:
        raise BadInput("--local is one process: give no --address")
    ledger.on_cluster = session.joins_cluster
    require_possible(settings, spaces, local, ledger.on_cluster)
    imported = 0 if start.checkpoints.newest else checked_prefill(settings, spaces)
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
        _say_ending(ledger, folder, display)
    if listener.error:
        raise listener.error
    return Ending(settings, stop.signal)


def runtime_for(
    settings: RunSettings, session: Session
) -> contextlib.AbstractContextManager[Runtime]:
    if session.local:
        return contextlib.nullcontext(LocalRuntime())
    return cluster(session.address, settings) if session.joins_cluster else embedded_ray(settings)


def _say_ending(ledger: Ledger, folder: RunFolder, display: Display) -> None:
    best = "" if ledger.best_return is None else f", best return {ledger.best_return:.1f}"
    reached = f"{ledger.totals.env_steps:,} steps after {ledger.seconds:.0f} s"
    display.say(f"{ledger.status} at {reached}{best}")
    if ledger.status == "finished" and not ledger.totals.updates:
        display.warn(
            "no update was made, so the policy is untrained. Raise --steps past the warm-up, "
            "and for a board game past the end of the first of its workers.envs games."
        )
    command = "eval" if ledger.status == "finished" else "resume"
    code = ledger.settings.user_code()
    if not any(name.startswith(LENT) for name in code):  # which no command could load
        trust = " --trust" * bool(code)
        display.say(f"next     perilune {command} {shlex.quote(str(folder.path))}{trust}")
