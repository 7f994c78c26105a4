"""Progress on standard error: a bar in a terminal, occasional lines in a log."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from ulda.errors import printable
from ulda.runtime.schedule import Schedule

SECONDS_BETWEEN_LINES = 30


@dataclass(frozen=True)
class Progress:
    quiet: bool = False
    warnings: list[str] = field(default_factory=list, compare=False)
    """Kept for the run's report."""
    schedule: Schedule = field(default_factory=Schedule, compare=False)

    def say(self, message: str) -> None:
        if not self.quiet:
            print(printable(message), file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self.say(f"Warning: {message}")

    @contextmanager
    def bar(self, title: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
        """Yield `advance(note="")`, to be called after each unit of work."""
        first, start = done, time.monotonic()

        def describe_run(note: str) -> str:
            """The note, with the remaining time of all stages if several are planned."""
            pace = (time.monotonic() - start) / (done - first)
            count = total or done
            seconds = self.schedule.estimate_remaining_seconds(
                title, pace * count, pace * (count - done)
            )
            return (
                note if seconds is None else f"{note} (whole run: {_clock(seconds)} left)".strip()
            )

        if sys.stderr.isatty() and not self.quiet:
            with bars.Progress(
                bars.TextColumn("{task.description}", markup=False),
                bars.BarColumn(),
                bars.MofNCompleteColumn(),
                bars.TimeRemainingColumn(elapsed_when_finished=True),
                bars.TextColumn("{task.fields[note]}", markup=False),
                console=Console(stderr=True),
                speed_estimate_period=300,
                refresh_per_second=2,
            ) as bar:
                task = bar.add_task(printable(title), total=total, completed=done, note="")

                def advance_bar(note: str = "") -> None:
                    nonlocal done
                    done += 1
                    bar.update(task, advance=1, note=describe_run(note))

                yield advance_bar
            return

        last_line = start

        def advance(note: str = "") -> None:
            nonlocal done, last_line
            done, now = done + 1, time.monotonic()
            if done == total:
                self.say(
                    f"{title}: {done}/{total} in {_clock(now - start)} {describe_run(note)}".strip()
                )
            elif now - last_line >= SECONDS_BETWEEN_LINES:
                last_line, pace = now, (now - start) / (done - first)
                left = f"/{total}, {_clock(pace * (total - done))} left" if total else ""
                self.say(f"{title}: {done}{left} {describe_run(note)}".strip())

        yield advance

    def track[T](self, items: Iterable[T], title: str, total: int | None) -> Iterator[T]:
        with self.bar(title, total) as advance:
            for item in items:
                yield item
                advance()


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
