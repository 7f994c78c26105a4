"""`ulda.load_transform`."""

from collections.abc import Sequence

from ulda.io.files import PathLike
from ulda.simulation.stored import Simulation
from ulda.simulation.transform import RandomCondition


def load_transform(
    simulation: PathLike,
    *,
    p: float = 0.7,
    prompt: str | None = None,
    classes: Sequence[str] | None = None,
    severity: float | Sequence[float] | None = None,
) -> RandomCondition:
    """The conditions in a simulation or adapted model folder, as a `RandomCondition`.

    It changes an image with probability `p`, by one `prompt` or by any. `classes` names the masks'
    indices, if they are not the simulation's own.
    """
    stored = Simulation.load(simulation)
    return RandomCondition(stored, severity=severity, p=p, classes=classes, prompt=prompt)
