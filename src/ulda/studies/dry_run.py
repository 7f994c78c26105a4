"""What a study would run, what it lacks, and how long it would take."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class PlannedRun:
    """One stage's result. Rows and seeds that share it list it once, under the first of them."""

    row: str
    seed: int
    stage: str
    steps: int | None
    """Of training, summed over the heads."""
    flops: float
    directory: Path
    is_finished: bool


@dataclass(frozen=True)
class DryRun:
    runs: list[PlannedRun]
    missing_inputs: list[str]
    device: str
    flops_per_second: float

    @property
    def pending_runs(self) -> list[PlannedRun]:
        return [run for run in self.runs if not run.is_finished]

    @property
    def estimated_seconds(self) -> float:
        return sum(run.flops for run in self.pending_runs) / self.flops_per_second

    def table(self) -> list[list[str]]:
        """The header and the rows, as text."""
        lines = [["row", "stage", "seed", "steps", "estimated time"]]
        for run in self.runs:
            duration = format_duration(run.flops / self.flops_per_second)
            steps = f"{run.steps:,}" if run.steps else ""
            state = "finished" if run.is_finished else duration
            lines.append([run.row, run.stage, str(run.seed), steps, state])
        return lines

    def format_summary(self) -> str:
        summary = (
            f"{len(self.pending_runs)} of {len(self.runs)} runs remain. Estimated time on "
            f"{self.device}: {format_duration(self.estimated_seconds)}, without scoring. It is "
            "computed from operation counts, and can be wrong severalfold."
        )
        return "\n".join([summary, *(f"Missing: {message}" for message in self.missing_inputs)])


def format_duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
