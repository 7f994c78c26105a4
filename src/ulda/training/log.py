"""The training log: a CSV file always, TensorBoard on request."""

from pathlib import Path

from ulda.errors import import_extra
from ulda.io.writing import write

LOG_FILE = "log.csv"
EVENTS_SUFFIX = ".ulda"
"""An event file grows until its run dies, so its name and no checksum shows it to be ulda's."""


class Log:
    """Rows of step, mean loss since the last row, learning rate and seconds of training.

    With no folder, nothing is written.
    """

    def __init__(self, folder: Path | None = None, tensorboard: Path | None = None) -> None:
        self.folder = folder
        self.rows: list[tuple[int, float, float, float]] = []
        self.board = None
        if tensorboard:
            import_extra("tensorboard", "tensorboard")
            from lightning_fabric.loggers import TensorBoardLogger

            self.board = TensorBoardLogger(
                tensorboard, name="", version="", filename_suffix=EVENTS_SUFFIX
            )

    def add(self, step: int, loss: float, lr: float, seconds: float) -> None:
        self.rows.append((step, loss, lr, seconds))
        if self.board:
            self.board.log_metrics({"loss": loss, "lr": lr}, step)

    def flush(self) -> None:
        lines = (
            f"{step},{loss:.6g},{lr:.6g},{seconds:.1f}\n" for step, loss, lr, seconds in self.rows
        )
        if self.folder:
            write(self.folder / LOG_FILE, "step,loss,lr,seconds\n" + "".join(lines))
        if self.board:
            self.board.finalize("success")
