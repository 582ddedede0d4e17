"""Everything around a supervisor: the last checks, the endpoints, the signals and the summary."""

import contextlib
import signal
from collections.abc import Iterator

from perilune import config
from perilune.checkpoints import Checkpoints
from perilune.control import serve_control
from perilune.ledger import Ledger, Totals
from perilune.metrics import serve_metrics
from perilune.progress import Display
from perilune.replay_site import replay_site
from perilune.run_folder import RunFolder, write_json, write_whole
from perilune.runtime import LocalRuntime, Runtime
from perilune.summary import write_summary
from perilune.supervisor import Start, Supervisor
from perilune_core.errors import BadInput, RunFailed
from perilune_core.reports import LearnerState
from perilune_core.settings import RunSettings
from perilune_core.spaces import Spaces
from replay_server.rpc import Endpoint
from replay_server.stubs import replay_pb2 as pb
from replay_server.tokens import Tokens


def train(
    settings: RunSettings, spaces: Spaces, folder: RunFolder, local: bool, began: float
) -> None:
    folder.require_unused()
    counters = pb.TableState(anchor_steps=settings.replay.warmup_steps)
    start = Start(Checkpoints(folder), LearnerState(), counters, unscored=[])
    launch(Ledger(settings, Totals(), began), spaces, folder, start, local)


def launch(ledger: Ledger, spaces: Spaces, folder: RunFolder, start: Start, local: bool) -> None:
    """Nothing is written until every check has passed. A resumed run's folder is held already."""
    settings, tokens, stop = ledger.settings, Tokens(), _StopRequests()
    if settings.learner.device == "cuda":
        _require_gpu()
    with contextlib.ExitStack() as stack:
        metrics = stack.enter_context(serve_metrics(folder.path.resolve().name, ledger))
        site = stack.enter_context(replay_site(settings, spaces, tokens, local))
        port = stack.enter_context(serve_control(tokens, ledger.live_status, stop.ask))
        stack.enter_context(stop.on_signals())
        if ledger.starts == 1:
            stack.enter_context(folder.held(new=True))
        display = stack.enter_context(Display(ledger))
        try:
            tokens.write(folder.tokens)
            replay = site.server.address if isinstance(site.server, Endpoint) else None
            write_json(
                folder.addresses, {"metrics": metrics, "replay": replay, "control_port": port}
            )
            write_summary(folder, ledger)
            write_whole(folder.config, config.to_yaml(settings).encode())
            display.say(f"{settings.algorithm.name} on {settings.env.id}, {settings.steps:,} steps")
            display.say(f"run      {folder.path}\nmetrics  {metrics}")
            with _runtime(settings, local) as runtime:
                supervisor = Supervisor(ledger, spaces, folder, runtime, site, start, display)
                ledger.status = supervisor.run(stop.count)
            write_summary(folder, ledger)
        except BaseException as error:
            ledger.status = "failed"
            with contextlib.suppress(OSError):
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


def _runtime(settings: RunSettings, local: bool) -> contextlib.AbstractContextManager[Runtime]:
    if local:
        return contextlib.nullcontext(LocalRuntime())
    from perilune.ray_runtime import embedded_ray

    return embedded_ray(processes=settings.workers.count + 3)


def _require_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        raise BadInput("the device is cuda, but torch finds no GPU here: use --device cpu or auto")
