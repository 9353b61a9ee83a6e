"""Progress on standard error, shown only once a job has run long enough to need it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

QUIET_SECONDS = 2.0
_outermost = threading.Lock()


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Yield `update(completed=..., total=..., description=...)`. Inside another job it shows nothing."""
    if not _outermost.acquire(blocking=False):
        yield lambda **_: None
        return
    state: dict[str, Any] = {"description": label, "total": total, "completed": 0}
    finished = threading.Event()
    display = threading.Thread(target=_display, args=(state, finished), daemon=True)
    display.start()
    try:
        yield state.update
    finally:
        finished.set()
        display.join()
        _outermost.release()


def _display(state: dict[str, Any], finished: threading.Event) -> None:
    if finished.wait(QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        # A log gets a line now and then in place of a moving bar.
        while True:
            count = f" {state['completed']:,.0f} of {state['total']:,.0f}" if state["total"] else ""
            console.print(f"{state['description']}...{count}", markup=False, highlight=False)
            if finished.wait(30):
                return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(**state)
        while not finished.wait(0.1):
            bar.update(task, **state)
