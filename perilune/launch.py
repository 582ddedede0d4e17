"""Everything around a supervisor: the last checks, the endpoints, the signals and the summary."""

import contextlib
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from perilune import config
from perilune.checkpoints import Checkpoints
from perilune.control import serve_control
from perilune.discovery import announced
from perilune.ledger import Ledger, Totals
from perilune.metrics import serve_metrics
from perilune.progress import Display
from perilune.replay_site import replay_site
from perilune.run_folder import RunFolder, as_json, write_whole
from perilune.runtimes.cluster import cluster, has_session
from perilune.runtimes.embedded import embedded_ray
from perilune.runtimes.hosting import LocalRuntime, Runtime
from perilune.summary import write_summary
from perilune.supervisor import Start, Supervisor
from perilune_core.errors import BadInput, RunFailed
from perilune_core.reports import LearnerState
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from replay_server.rpc import Endpoint
from replay_server.stubs import replay_pb2 as pb
from replay_server.tokens import Tokens


@dataclass(frozen=True)
class Session:
    """How this start of a run is made. None of it is stored with the run."""

    local: bool = False
    address: str | None = None
    began: float = field(default_factory=time.monotonic)


def train(settings: RunSettings, spaces: Spaces, folder: RunFolder, session: Session) -> None:
    folder.require_unused()
    counters = pb.TableState(anchor_steps=settings.replay.warmup_steps)
    start = Start(Checkpoints(folder), LearnerState(), counters, unscored=[])
    launch(Ledger(settings, Totals(), session.began), spaces, folder, start, session)


def launch(
    ledger: Ledger, spaces: Spaces, folder: RunFolder, start: Start, session: Session
) -> None:
    """Nothing is written until every check has passed. A resumed run's folder is held already."""
    settings, tokens, stop, local = ledger.settings, Tokens(), _StopRequests(), session.local
    ledger.scale(settings.workers.count, settings.workers.auto)
    if local and (session.address or settings.workers.auto):
        raise BadInput("--local is one process: it takes neither --address nor --workers auto")
    ledger.on_cluster = not local and bool(session.address or has_session())
    if settings.learner.device == "cuda" and not ledger.on_cluster:
        _require_gpu()
    with contextlib.ExitStack() as stack:
        metrics = stack.enter_context(serve_metrics(folder.name, ledger))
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
        display = stack.enter_context(Display(ledger))
        stack.enter_context(announced(folder.location, metrics, display.warn))
        try:
            tokens.write(folder.tokens)
            replay = site.server.address if isinstance(site.server, Endpoint) else None
            addresses = {"metrics": metrics, "replay": replay, "control_port": port}
            write_whole(folder.addresses, as_json(addresses))
            write_summary(folder, ledger)
            folder.write(folder.config, config.to_yaml(settings).encode())
            display.say(f"{settings.algorithm.name} on {settings.env.id}, {settings.steps:,} steps")
            display.say(f"run      {folder.path}\nmetrics  {metrics}")
            with _runtime(settings, joined or (LocalRuntime() if local else None)) as runtime:
                supervisor = Supervisor(ledger, spaces, folder, runtime, site, start, display)
                ledger.status = supervisor.run(stop.count)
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
        command = "eval" if ledger.status == "finished" else "resume"
        display.say(f"next     perilune {command} {folder.path}")


class _StopRequests:
    """The first request saves and scores; a second skips the scoring; a third Ctrl-C quits."""

    def __init__(self) -> None:
        self._count = 0

    def count(self) -> int:
        return self._count

    def ask(self) -> None:
        self._count = max(1, self._count)

    @contextlib.contextmanager
    def on_signals(self) -> Iterator[None]:
        def handle(number: int, frame: object) -> None:
            if number != signal.SIGINT:
                self.ask()
                return
            self._count += 1
            if self._count > 2:
                raise KeyboardInterrupt

        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _runtime(
    settings: RunSettings, given: Runtime | None
) -> contextlib.AbstractContextManager[Runtime]:
    return contextlib.nullcontext(given) if given else embedded_ray(settings.workers.count + 3)


def _require_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        raise BadInput("the device is cuda, but torch finds no GPU here: use --device cpu or auto")
