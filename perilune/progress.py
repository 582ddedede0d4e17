"""What the terminal shows during a run: a live bar, or plain lines where it is piped."""

import io
import os
import sys
import time
from datetime import timedelta
from functools import cache
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from perilune.ledger import Ledger
from perilune_core.files import Record

PIPED_LINE_SECONDS = 10.0


class _Unbreakable(io.StringIO):
    """Standard output, which goes quiet once its pipe or terminal has gone.

    Ctrl-C also ends the `tee` that a run is piped to, and the run has yet to save.
    """

    def __init__(self) -> None:
        super().__init__()
        self._stream = sys.stdout

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, text: str) -> int:
        try:
            print(text, end="", file=self._stream, flush=True)
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)


class Display:
    def __init__(self, ledger: Ledger, quiet: bool) -> None:
        self._ledger = ledger
        self._console = Console(
            file=_Unbreakable(),
            markup=False,
            emoji=False,
            highlight=False,
            force_jupyter=False,
            quiet=quiet,
        )
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._drawn_at = time.monotonic()
        self.warn_once = cache(self.warn)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *details: object) -> None:
        self._live.stop()

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def warn(self, text: str) -> None:
        self._console.print(f"warning: {text}", style="yellow", soft_wrap=True)

    def show_evaluation(self, line: Record) -> None:
        self.say(f"{line['env_steps']:>11,} steps  {line['seconds']:6.0f} s  {describe(line)}")

    def refresh(self) -> None:
        terminal = self._console.is_terminal
        if time.monotonic() - self._drawn_at < (0.5 if terminal else PIPED_LINE_SECONDS):
            return
        self._drawn_at = time.monotonic()
        done, total = self._ledger.totals.env_steps, self._ledger.settings.steps
        count, speed = f"{done:,}/{total:,}", self._ledger.rates.get("env_steps")
        left = f"{timedelta(seconds=round(max(0, total - done) / speed))} left" if speed else ""
        if not terminal:
            self.say(f"{count} steps  {self._figures()}  {left}".rstrip())
            return
        bar = Table.grid(padding=(0, 2))
        bar.add_row(ProgressBar(total, done, width=40), Text(count), Text(left))
        both = Table.grid()
        both.add_row(bar)
        both.add_row(Text(self._figures()))
        self._live.update(both, refresh=True)

    def _figures(self) -> str:
        rates, line = self._ledger.rates, self._ledger.evaluation
        figures = [
            (rates.get("env_steps"), "{:,.0f} steps/s"),
            (rates.get("updates"), "{:,.0f} updates/s"),
            (line.get("return_mean"), "return {:.1f}"),
            (line.get("q_bias_mean"), "Q-bias {:+.1f}"),
        ]
        return "  ".join(form.format(v) for v, form in figures if v is not None) or "starting"


def describe(line: Record) -> str:
    text = f"return {line['return_mean']:7.1f} ± {line['return_std']:<5.1f}"
    if line["success_rate"] is not None:
        text += f"  success {line['success_rate']:4.0%}"
    if "elo" in line:
        text = (
            "Elo {elo:z5.0f}  wins {success_rate:4.0%} against random play, "
            "{rollout_win_rate:4.0%} against rollouts  value bias {q_bias_mean:+.2f}"
        ).format(**line)
    elif "q_bias_mean" in line:
        text += f"  Q-bias {line['q_bias_mean']:+.1f}"
    elif line.get("q_states") == 0:
        text += "  no Q-bias: leave truncation to the wrapper TimeLimit"
    return text
