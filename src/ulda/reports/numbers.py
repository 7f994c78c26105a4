"""How scores are written, in the terminal and on a page."""

from ulda.evaluation.intervals import Estimate
from ulda.evaluation.survey import SurveyedFrame

UNCLEAR = "no clear change"


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def signed(value: float) -> str:
    return f"{value:+.1f}" if round(value, 1) else "0.0"


def interval(ends: tuple[float, float] | None) -> str:
    return "" if ends is None else f"[{ends[0]:.1f}, {ends[1]:.1f}]"


def change_interval(change: Estimate) -> str:
    return f"[{signed(change.interval[0])}, {signed(change.interval[1])}]"


def place(frame: SurveyedFrame) -> str:
    if frame.seconds is None:
        return str(frame.file)
    minutes, seconds = divmod(round(frame.seconds, 1), 60)
    return f"{frame.file}, frame {frame.frame} ({minutes:.0f}:{seconds:04.1f})"
