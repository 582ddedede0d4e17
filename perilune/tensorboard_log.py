"""Each evaluation, with the losses and rates at that time, as TensorBoard's events."""

import io
import time
from typing import Any

from perilune.ledger import Ledger
from perilune.run_folder import RunFolder
from perilune_core.extras import require
from perilune_core.files import Record


class TensorBoardLog:
    def __init__(self, folder: RunFolder, ledger: Ledger) -> None:
        self._events = require("tensorboard", "tensorboard.compat.proto.event_pb2")
        self._records = require("tensorboard", "tensorboard.summary.writer.record_writer")
        self._folder, self._ledger, self._begun = folder, ledger, False
        name = f"events.out.tfevents.{time.time():.0f}.{ledger.starts}"
        self._path = folder.path / "tensorboard" / name

    def note(self, line: Record) -> None:
        ledger, step = self._ledger, line["env_steps"]
        if not self._begun:  # this mark has TensorBoard drop what an earlier start logged after it
            start = {"status": self._events.SessionLog.START}
            head = self._event(0, file_version="brain.Event:2") + self._event(
                step, session_log=start
            )
            self._folder.write(self._path, head)
            self._begun = True
        scalars = {f"evaluation/{key}": value for key, value in line.items() if key != "env_steps"}
        scalars |= {f"loss/{name}": loss for name, loss in ledger.losses.items()}
        scalars |= {f"per_second/{key}": ledger.rates.get(key) for key in ("env_steps", "updates")}
        values = [{"tag": tag, "simple_value": v} for tag, v in scalars.items() if v is not None]
        self._folder.append(self._path, self._event(step, summary={"value": values}))

    def _event(self, step: int, **fields: Any) -> bytes:
        event, record = self._events.Event(wall_time=time.time(), step=step, **fields), io.BytesIO()
        self._records.RecordWriter(record).write(event.SerializeToString())
        return record.getvalue()
