"""How far a run has come, as plain data that a worker can send and the driver can store."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

Row = dict[str, float]
Arrays = list[NDArray[Any]]
Versions = dict[str, str]  # by the library's name


@dataclass(frozen=True)
class Progress:
    """How far a run has come. Randomness depends on the step alone, so this is all it takes."""

    step: int = 0
    arrays: Arrays = field(default_factory=list)  # λ and any θ that lives on; CV: the best scores
    rows: list[Row] = field(default_factory=list)
    cpu_seconds: float = 0.0
    versions: list[Versions] = field(default_factory=list)  # of all who worked on it, latest last
    status: str = "running"  # or "finished", or "diverged"
    message: str = ""


class Milestone(NamedTuple):
    """A point at which a run can be stopped."""

    step: int
    arrays: Arrays  # as in `Progress`
    new_rows: list[Row]
