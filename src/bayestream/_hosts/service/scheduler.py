"""Requests take turns at the model, so that none loses an update or sees half of one."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from bayestream._hosts.outputs import Outputs
from bayestream._hosts.service.batches import Submission
from bayestream._hosts.service.durable_model import JOURNAL_BYTES, LOG, DurableModel
from bayestream._hosts.service.messages import RefusalError, Row
from bayestream._hosts.service.monitor import Monitor
from bayestream._store.journal import JournalError

SNAPSHOT_SECONDS = 10.0
# Handing a job to the worker costs more than a quick prediction does, and gains nothing.
_QUICK_SECONDS, _SMALL_BODY = 0.002, 4096

Result = TypeVar("Result")


class Scheduler:
    """The model, for coroutines. Slow work runs on one worker, and leaves the server free."""

    def __init__(self, durable: DurableModel, monitor: Monitor) -> None:
        self._durable, self._monitor = durable, monitor
        self._lock, self._worker = asyncio.Lock(), ThreadPoolExecutor(1)
        self._queue: list[Submission] = []
        # Unknown at first, and the first call may well compile a kernel.
        self._predicts_quickly = False
        monitor.note_state(durable)

    async def _work(self, job: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._worker, job, *arguments)

    async def settle(self, batch: Submission) -> Any:
        """The batch's outcome. Batches that wait together share one write to disk."""
        self._queue.append(batch)
        async with self._lock:
            while batch.outcome is None:
                await self._work(self._settle, self._next_group())
        if isinstance(batch.outcome, Exception):
            raise batch.outcome
        return batch.outcome

    def _next_group(self) -> list[Submission]:
        """The oldest batch and those behind it, up to a size that keeps the journal bounded."""
        count = size = 0
        while count < len(self._queue) and size < JOURNAL_BYTES:
            count, size = count + 1, size + len(self._queue[count].body)
        group, self._queue = self._queue[:count], self._queue[count:]
        return group

    def _settle(self, group: list[Submission]) -> None:
        try:
            has_written = self._durable.settle(group)
        except Exception as error:
            is_storage = isinstance(error, OSError | JournalError)
            for batch in group:
                batch.outcome = self._write_failed(error) if is_storage else error
            return
        self._monitor.note_state(self._durable)
        self._monitor.failing &= not has_written
        for batch in group:
            if batch.scored_rows:
                self._monitor.note_scored(batch.scored_rows, self._durable)

    def _write_failed(self, error: Exception) -> RefusalError:
        if not self._monitor.failing:
            LOG.error("Cannot write to disk: %s", error)
        self._monitor.failing = True
        return RefusalError(503, f"The rows were not taken, as they cannot be saved: {error}")

    async def predict(self, body: bytes, outputs: Outputs) -> list[Row]:
        if self._durable.options.rules.id is not None:
            predictions: list[Row] = await self.settle(Submission(body, outputs=outputs))
        else:
            async with self._lock:
                if self._predicts_quickly and len(body) < _SMALL_BODY:
                    predictions = self._predict(body, outputs)
                else:
                    predictions = await self._work(self._predict, body, outputs)
        self._monitor.predicted += len(predictions)
        return predictions

    def _predict(self, body: bytes, outputs: Outputs) -> list[Row]:
        start = time.perf_counter()
        predictions = self._durable.predict(body, outputs)
        self._predicts_quickly = time.perf_counter() - start < _QUICK_SECONDS
        return predictions

    async def read(self, view: Callable[..., Result], *arguments: Any) -> Result:
        """What a function says of the model, which it must not change."""
        async with self._lock:
            return await self._work(view, self._durable.model, *arguments)

    async def keep_saving(self) -> None:
        """Snapshot now and then, so that the model's file is never far behind.

        After a failed write, it is also how the disk is found to work again.
        """
        while True:
            await asyncio.sleep(SNAPSHOT_SECONDS)
            async with self._lock:
                if self._durable.pending_bytes or self._monitor.failing:
                    await self._work(self._snapshot)

    def _snapshot(self) -> None:
        try:
            self._durable.snapshot()
        except (OSError, JournalError) as error:
            self._write_failed(error)
        else:
            self._monitor.failing = False
            self._monitor.note_state(self._durable)

    def close(self) -> None:
        """Wait for the job in hand, after which the model is free to close."""
        self._worker.shutdown()
