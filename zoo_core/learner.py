"""The Learner interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from zoo_core.arrays import Rng
from zoo_core.critic import Critic
from zoo_core.errors import InputError
from zoo_core.experience.sources import Source
from zoo_core.policy import Policy
from zoo_core.schedules import SHAPES, Schedule, value_of
from zoo_core.settings import Settings
from zoo_core.storage.parts import Stateful

__all__ = ["Learner", "Metrics", "SettingsT", "SourceT"]

Metrics: TypeAlias = Mapping[str, float]
SettingsT = TypeVar("SettingsT", bound=Settings)
SourceT = TypeVar("SourceT", bound=Source)


class Learner(Stateful, ABC, Generic[SettingsT, SourceT]):
    """One algorithm. The core owns the loop around `step`.

    The constructor checks and allocates, and draws no experience. All randomness comes from `rng`.
    Every attribute that `step` changes is named in `remembers`, which makes resuming exact.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    remembers: ClassVar[tuple[str, ...]] = ("rng", "converged", "remark")
    declares: ClassVar[Mapping[str, Any]] = {}
    """Fields of `Algorithm`, such as `actions` or `quick`, for a class that is not registered."""
    divergence_margin: float = 100
    """The run fails once the critic is this many times beyond what the rewards allow. Infinity
    suits a direct solve, since the next one may be sound again."""
    divergence_advice: ClassVar[str] = ""
    """What to tell the user then; by default, to lower `learning_rate`."""
    critic_error = 0.0
    """Optionally, the typical error of the last iteration's updates, in the MDP's units. It shows
    the guard a blow-up that left a dead network behind."""

    converged = False
    """Set it when further iterations would change nothing, or repeat themselves. The run ends."""
    share_done = 0.0
    """For the progress bar, from a learner that knows it will end before its budget does."""
    remark: str | None = None
    """A fault for the summary, such as that the policies cycle. A run that ends with one is not
    called converged, so append a harmless sentence to `source.notes` instead."""
    estimates: Mapping[str, Any] = MappingProxyType({})
    """From a learner that cross-fits: results like an evaluator's, by name. The run gives them."""
    caution: str | None = None
    """Why the policy should not be acted on. Whoever loads it is warned."""

    def __init__(self, settings: SettingsT, source: SourceT, rng: Rng) -> None:
        self.settings = settings
        self.source = source
        self.rng = rng
        self.in_force: dict[str, float] = {}
        """What `scheduled` gave in this iteration. The run logs it."""

    def scheduled(self, name: str, anneal: str | None = None, default: float = 0.0) -> float:
        """The value now of the setting `name`, whose type is `Scheduled`. It is logged.

        A schedule is followed as given. A plain number is constant, unless `anneal` names a shape
        and the setting `anneal` is true: then it falls to zero. `default` stands in for None.
        Pass the value to a traced function as an argument.
        """
        given, progress = getattr(self.settings, name) or default, self.source.progress
        if isinstance(given, Schedule):
            given = value_of(self.settings, name, progress)
        elif anneal and getattr(self.settings, "anneal", True):
            given = SHAPES[anneal](given, 0.0, progress)
        self.in_force[name] = value = float(given)
        return value

    @abstractmethod
    def step(self) -> Metrics:
        """Do one iteration. Draw experience first: the draw ends the run if none is left.

        A metric that is not finite means divergence, so leave out one that does not apply.
        """

    @property
    @abstractmethod
    def policy(self) -> Policy:
        """The current policy, from before the first step on. Later steps do not change it."""

    @property
    def critic(self) -> Critic | None:
        """The current critic, if there is one. Later steps do not change it."""
        return None

    def start_from(self, policy: Policy) -> None:
        """Begin with a saved policy, already translated to the source's spaces (`--init`)."""
        raise InputError(f"{type(self).__name__} cannot start from a saved policy.")

    def close(self) -> None:
        """Release what was opened, such as processes. The run calls it however it ends."""
