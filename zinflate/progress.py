"""Progress on standard error, shown only once a job has run long enough to need it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

QUIET_SECONDS = 2.0


@dataclass
class _Job:
    state: dict[str, Any]
    began: float = field(default_factory=time.monotonic)
    finished: threading.Event = field(default_factory=threading.Event)
    showing: threading.Lock = field(default_factory=threading.Lock)


class _Watcher:
    """One thread looks at the current job now and then, so that a quick job starts no thread of its own."""

    lock = threading.Lock()
    job: _Job | None = None
    running = False

    @classmethod
    def claim(cls, job: _Job) -> bool:
        with cls.lock:
            if cls.job is not None:
                return False
            cls.job = job
            if not cls.running:
                cls.running = True
                threading.Thread(target=cls._watch, daemon=True).start()
            return True

    @classmethod
    def _watch(cls) -> None:
        while True:
            time.sleep(QUIET_SECONDS / 4)
            with cls.lock:
                job, cls.running = cls.job, cls.job is not None
            if job is None:
                return
            with job.showing:
                if time.monotonic() - job.began > QUIET_SECONDS and not job.finished.is_set():
                    _display(job.state, job.finished)


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Yield `update(completed=..., total=..., description=...)`.

    Inside another job it takes over the display, unless that job counts steps of its own.
    """
    job = _Job({"description": label, "total": total, "completed": 0})
    if not _Watcher.claim(job):
        outer = _Watcher.job or job
        state = job.state if outer.state["total"] else outer.state
        before = dict(state)
        state.update(job.state)
        try:
            yield state.update
        finally:
            state.update(before)
        return
    try:
        yield job.state.update
    finally:
        job.finished.set()
        with job.showing:
            _Watcher.job = None


def _display(state: dict[str, Any], finished: threading.Event) -> None:
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        # A log gets a line now and then in place of a moving bar.
        while True:
            count = f" {state['completed']:,.0f} of {state['total']:,.0f}" if state["total"] else ""
            console.print(f"{state['description']}...{count}", markup=False, highlight=False)
            if finished.wait(30):
                return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(**state)
        while not finished.wait(0.1):
            bar.update(task, **state)
