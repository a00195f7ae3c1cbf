"""What the module of each suite gives to the shared adapter."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from numpy.typing import ArrayLike

from pgjax.types import Annotation, EnvState, PyTree, Settings

type Envelope = Any  # an `envelope.Environment`, which is not imported until a suite is used
type StepInfo = Any  # an `envelope.Info`: the observation, the reward and the flags
type NativeEnv = Any  # an instance of a suite's own environment class
type Target = str | NativeEnv  # an id or the user's object


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)  # `jit` compares tasks by identity
class Task:
    """One environment of a suite, with its `env.*` settings applied.

    Attributes:
        envelope: the environment, without automatic resets.
        time_limit: the number of steps at which the adapter truncates an episode.
        terminates_at_limit: whether `envelope` itself reports a termination at `time_limit`.
        category_counts: the number of values in each observation entry that is encoded as one-hot.
        get_info: from the info of a step of `envelope` to the entries that `log.info` can name.
        render: from states of `envelope` to uint8 frames.
        frame_milliseconds: the duration of each frame.
    """

    envelope: Envelope
    time_limit: int | None
    terminates_at_limit: bool = False
    category_counts: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)
    get_info: Callable[[StepInfo], PyTree]
    render: Callable[[Iterable[EnvState]], Iterable[ArrayLike]]
    frame_milliseconds: int = 200


class SuiteModule(Protocol):
    """The functions in the module of each suite."""

    def list_ids(self) -> Iterable[str]:
        """The ids of the suite's environments."""

    def get_setting_types(self, target: Target) -> dict[str, Annotation]:
        """The type of each name that `env.<name>` can set."""

    def make_task(self, target: Target, settings: Settings) -> Task:
        """The task for `target`, with values for some of the names of `get_setting_types`."""
