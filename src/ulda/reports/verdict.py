"""Whether adapting worked, in a few lines."""

from collections.abc import Collection, Sequence
from statistics import fmean

from ulda.data.dataset import SOURCE_SPLIT
from ulda.evaluation.caveats import NOT_ZERO_SHOT
from ulda.evaluation.intervals import Estimate
from ulda.evaluation.scoring import Score
from ulda.reports import numbers


def _format_change(change: Estimate) -> str:
    return f"{numbers.signed(change.value)} {numbers.change_interval(change)}"


def _judge_change(change: Estimate) -> str:
    return ("better" if change.value > 0 else "worse") if change.clear else "no clear change"


def format_verdict(
    groups: Sequence[Sequence[Score]],
    daytime_splits: Collection[str],
    seen_splits: Collection[str] = (),
) -> list[str]:
    """Each group has one domain's scores: the source model's, any control's, and the result's."""
    real = [group for group in groups if not group[0].synthetic and group[0].split != SOURCE_SPLIT]
    synthetic = [group for group in groups if group[0].synthetic]
    lines = ["Real frames: mIoU before and after, and the paired change [95% interval]"]
    if not real:
        lines = ["No held-out split was scored, so there is no verdict on real frames."]
    daytime_changes = {}
    for before, *controls, after in real:
        change = after.change_from(before).miou
        line = (
            f"  {after.split} ({after.images} frames): {before.miou:.1f} -> {after.miou:.1f}, "
            f"{_format_change(change)}, {_judge_change(change)}"
        )
        for control in controls:
            gain = after.change_from(control).miou
            line += f"; against the control's {control.miou:.1f}, {_format_change(gain)}"
        if after.split in seen_splits:
            line += "; inflated, since the model was trained on some of these frames"
        lines.append(line)
        if after.split in daytime_splits:
            daytime_changes[after.split] = change
    if worse := [name for name, x in daytime_changes.items() if x.clear and x.value < 0]:
        lines.append(f"Daytime got worse, on: {', '.join(worse)}.")
    elif daytime_changes:
        lines.append(f"Daytime did not get clearly worse, on: {', '.join(daytime_changes)}.")
    elif real:
        lines.append("No held-out split shows daytime, so a loss by day would go unnoticed.")
    if synthetic:
        before_miou, after_miou = (fmean(group[n].miou for group in synthetic) for n in (0, -1))
        lines.append(
            f"Synthetic frames, mean of {len(synthetic)} condition(s): {before_miou:.1f} -> "
            f"{after_miou:.1f}. This is optimistic, since the model was trained on their renderer."
        )
    if groups and not groups[0][-1].zero_shot:
        lines.append(f"The result {NOT_ZERO_SHOT}")
    return lines
