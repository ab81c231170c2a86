"""Progress bars, and a parallel map that shows one."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from rich.console import Console
from rich.progress import Progress, ProgressColumn

PENDING_TASKS_PER_WORKER = 4


def create_progress(*columns: ProgressColumn | str, transient: bool = True) -> Progress:
    """Returns a progress display on stderr, disabled outside a terminal or a notebook."""
    console = Console(stderr=True)
    if console.is_jupyter:  # rich's own notebook display would need ipywidgets
        console = Console(stderr=True, force_jupyter=False, force_terminal=True)
    return Progress(*columns, console=console, transient=transient, disable=not console.is_terminal)


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterator[Item]:
    """Yields `items` while a progress bar counts them."""
    progress = create_progress()
    if progress.disable:
        yield from items
        return
    with progress:
        yield from progress.track(items, total, description=description)


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> Iterator[Result]:
    """Yields `function(item)` in order, from one thread per core, with bounded read-ahead.

    Threads suffice, because decoding, encoding, hashing and reading release the GIL.
    """
    worker_count = os.process_cpu_count() or 1
    with ThreadPoolExecutor(worker_count) as pool:
        results = pool.map(function, items, buffersize=PENDING_TASKS_PER_WORKER * worker_count)
        yield from track_progress(results, description, len(items))
