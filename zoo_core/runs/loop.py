"""The loop around `Learner.step`: budget, evaluation, events, checkpoints and the verdict."""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import pluggy

from zoo_core.arrays import Tree
from zoo_core.critic import Critic
from zoo_core.envs.loading import is_safe_name
from zoo_core.envs.rollouts import Spectator
from zoo_core.envs.wrapping import shareable
from zoo_core.errors import BudgetSpent, CannotWrite, InputError, Interrupted, RunFailed, ZooError
from zoo_core.experience.sharing import min_episodes
from zoo_core.experience.sources import Source
from zoo_core.learner import Learner
from zoo_core.policy import Policy
from zoo_core.runs import continuity, evaluation
from zoo_core.runs.baselines import baselines
from zoo_core.runs.divergence import DivergenceGuard
from zoo_core.runs.folder import POLICY, Run, finite_json
from zoo_core.runs.journal import Journal
from zoo_core.runs.monitor import FINAL_SHARE, Monitor, in_form
from zoo_core.runs.plan import Plan
from zoo_core.runs.policy_file import save_policy, try_out
from zoo_core.runs.signals import Signals
from zoo_core.runs.summary import shown
from zoo_core.storage.parts import pack, restore, unpack

T = TypeVar("T")
CHECKPOINT_SHARE = 0.01
"""The most of a run's time that checkpoints before evaluations may take."""


def require_storable(learner: Learner[Any, Any]) -> None:
    """Refuse now what a checkpoint or the policy file would refuse after all the learning."""
    try:
        pack([learner.policy, learner.critic])
        with contextlib.suppress(AttributeError):  # The first step may set what is remembered.
            learner.state()
    except TypeError as error:
        raise InputError(f"This learner could not be saved. {error}.") from error


class Training:
    """A run in progress, as listeners see it. They read the learner and never change it."""

    def __init__(
        self, plan: Plan, learner: Learner[Any, Any], run: Run, hooks: pluggy.HookRelay
    ) -> None:
        self.plan = plan
        self.learner = learner
        self.source: Source = learner.source
        self.run = run
        self.policy, self.critic = learner.policy, learner.critic
        """After the last iteration that went well. Once the run has finished, those saved."""
        self.first = self.policy, self.critic
        """Those before any learning. A resume builds its learner anew, and so has them too."""
        self.learn_seconds = 0.0
        self.memory: dict[str, Tree] = {}
        """What listeners keep across a resume, each under a key of its own."""
        self.attachments: dict[str, Tree] = {}
        """What listeners add to the saved policy's `origin`. It must depend on the seed alone."""
        self.estimates: dict[str, Any] = {}
        """What listeners found by cross-fitting, like `Learner.estimates`."""
        self.spectators: list[Spectator] = []
        """Listeners add to these to watch the evaluation episodes."""
        self.failure: BaseException | None = None
        self._hooks = hooks
        self._inputs = continuity.fingerprint(plan)
        self._row: dict[str, float] = {}
        self._stopped = self._unsettled = False
        self._evaluating = False
        """Whether the latest iteration still lacks its evaluation, its event and its row."""
        self._monitor, self._chosen = Monitor(plan, self.source), False
        self._checkpoint_cost = 0.0

    def log(self, metrics: Mapping[str, float]) -> None:
        """Add metrics to the current iteration. Those that are not finite are left out."""
        self._row |= {key: float(value) for key, value in metrics.items() if math.isfinite(value)}

    def note(self, sentence: str, unsettled: bool = False) -> None:
        """Add a finding to the summary. With one that is `unsettled`, the run has not converged."""
        if unsettled:
            self._unsettled = True
            self.report(converged=False)
        self.run.update(findings=[*self.run.record["findings"], sentence])

    def report(self, **results: Any) -> None:
        """Add plain values to the run's result."""
        self.run.update(result=self.run.record["result"] | finite_json(results))

    def stop(self) -> None:
        """Finish after this iteration, as if the budget were spent."""
        self._stopped = True

    def restore(self, checkpoint: Tree) -> None:
        """Take up where a checkpoint was made."""
        continuity.check_inputs(self.plan, checkpoint["inputs"], self._inputs)
        try:
            restore(self.source, checkpoint["source"])
            restore(self.learner, checkpoint["learner"])
            self._monitor.restore(unpack(checkpoint.get("monitor", {"due": ["curve"]})))
            self.policy, self.critic = self.learner.policy, self.learner.critic
            try_out(self.policy)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"The checkpoint does not fit this run: {error}") from error
        self.learn_seconds, self.memory = checkpoint["learn_seconds"], checkpoint["memory"]
        self._row, self._evaluating = checkpoint["row"] or {}, checkpoint["row"] is not None

    def execute(self, journal: Journal, signals: Signals) -> None:
        """Learn, save and measure; leave the true status behind, whatever happens."""
        self._journal, self._signals = journal, signals
        self._guard = DivergenceGuard(self.learner)
        with self._recording_the_end():
            signals.raise_if_received()
            self._hooks.zoo_run_started(training=self)
            with signals.deferred():
                if self._evaluating:
                    self._close_iteration()
                while not self._done() and signals.received is None and self._iterate():
                    if self._since_checkpoint() >= self.plan.config.checkpoint_seconds:
                        self._checkpoint()
                if self._monitor.lacks_latest and signals.received is None:
                    self._evaluate(lambda: self._monitor.consider(self.policy, self.critic))
                self._checkpoint()
            signals.raise_if_received()
            self._conclude()

    def saved_policy(self) -> Policy:
        """The current `policy`, with all that its file would hold."""
        return self._complete(self.policy, self.critic)

    def _save_policy(self) -> None:
        """Until the choice at the end, `--keep-best` leaves its leader in the file."""
        policy, critic = self.policy, self.critic
        if not self._chosen and (best := self._monitor.best):
            policy, critic = in_form(best["policy"], best["stochastic"]), best["critic"]
        save_policy(self._complete(policy, critic), self.run.path / POLICY)

    def _complete(self, policy: Policy, critic: Critic | None) -> Policy:
        plan, policy = self.plan, copy.copy(policy)
        origin: dict[str, Tree] = {"algorithm": plan.algorithm.name, "discount": plan.discount}
        if plan.mdp and is_safe_name(plan.mdp.name, plan.config.mdp_args):
            origin |= {"mdp": plan.mdp.name, "mdp_args": plan.plain()["mdp_args"]}
        if plan.mdp and plan.mdp.wrappers:
            origin["wrap"] = shareable(plan.mdp.wrappers)
        learned_on = self.source.episode_fingerprints
        if plan.split:
            origin |= {"columns": plan.config.columns.plain(), "dataset": plan.split.whole.notes}
            if min_episodes(plan.split.training) > 1:
                learned_on = [each.within(plan.spaces.observations) for each in learned_on]
            learned_on = [plan.split.episode_fingerprints, *learned_on]
        if learned_on:
            origin["episode_fingerprints"] = learned_on
        if self.learner.caution:
            origin["caution"] = self.learner.caution
        policy.critic, policy.known_masks = critic, self.source.known_masks
        policy.origin = origin | dict(sorted(self.attachments.items()))
        return policy

    def _done(self) -> bool:
        limit = self.source.budget.iterations or math.inf
        return self._stopped_by() != "budget" or self.source.iterations >= limit

    def _stopped_by(self) -> str:
        if self._monitor.reached:
            return "goal"
        return (
            "convergence" if self.learner.converged else "listener" if self._stopped else "budget"
        )

    def _iterate(self) -> bool:
        source, began = self.source, time.perf_counter()
        before = source.progress, source.steps
        try:
            # The guard reports an overflow, by its name.
            with np.errstate(over="ignore", invalid="ignore"):
                try:
                    metrics = {key: float(value) for key, value in self.learner.step().items()}
                except OverflowError:
                    metrics = {"a number": math.inf}
                policy, critic = self.learner.policy, self.learner.critic
                self._guard.check(metrics, policy, critic)
                self.policy, self.critic = policy, critic
        except BudgetSpent:
            return False
        finally:
            self.learn_seconds += time.perf_counter() - began
        if source.iterations == 0:
            require_storable(self.learner)
        source.iterations += 1
        self._row = metrics | self.learner.in_force | source.drain_metrics() | self._position()
        self.learner.in_force.clear()
        self._monitor.note_training(self._row.get("train_return"))
        self._evaluating = not self._done() and self._monitor.schedule(*before, self.learn_seconds)
        self._close_iteration()
        return True

    def _close_iteration(self) -> None:
        if self._evaluating:
            seen = self.policy, self.critic, self.spectators
            self.log(self._evaluate(lambda: self._monitor.evaluate(*seen)))
            self._evaluating = False
        self._hooks.zoo_run_progress(training=self, metrics=self._row)
        self._journal.log(self._row)

    def _position(self) -> dict[str, float]:
        source, seconds = self.source, round(self.learn_seconds, 6)
        return {"iteration": source.iterations, "steps": source.steps, "seconds": seconds}

    def _evaluate(self, work: Callable[[], T]) -> T:
        """An episode may hang or fail, so the learning is saved first, and Ctrl-C need not wait."""
        wait = min(self._checkpoint_cost / CHECKPOINT_SHARE, self.plan.config.checkpoint_seconds)
        if saved := self._since_checkpoint() >= wait:
            self._checkpoint()
        before = self._monitor.state
        try:
            with self._signals.deferred(False):
                self._signals.raise_if_received()
                return work()
        except BaseException:
            self._monitor.state = before
            if not saved:
                self._checkpoint()
            raise

    def _since_checkpoint(self) -> float:
        return time.monotonic() - self._journal.checkpointed

    def _checkpoint(self) -> None:
        began = time.perf_counter()
        self._save_policy()
        state = {"learner": self.learner.state(), "source": self.source.state()}
        rest = {"memory": self.memory, "inputs": self._inputs, "learn_seconds": self.learn_seconds}
        row = self._row if self._evaluating else None
        self._journal.save_checkpoint(
            state | rest | {"row": row, "monitor": pack(self._monitor.state)}
        )
        self._checkpoint_cost = time.perf_counter() - began

    def _conclude(self) -> None:
        monitor, last = self._monitor, self.policy
        self.policy, self.critic, choice = monitor.choose(self.policy, self.critic)
        self._chosen = True
        if self.policy is not last or monitor.best:
            self._save_policy()
        policy, known = self.saved_policy(), {**self.learner.estimates, **self.estimates}
        steps = FINAL_SHARE * monitor.steps
        result, findings = evaluation.conclude(policy, self.plan, self.spectators, known, steps)
        self.report(**result, **choice, stopped_by=self._stopped_by(), goal=monitor.goal)
        if self.plan.mdp:
            first = copy.copy(in_form(self.first[0], "sampling" in choice))
            first.critic = self.first[1]
            self.report(baselines=baselines(self.plan, first, monitor.steps, result["episodes"]))
        self._row = self._position()
        self.log(monitor.last_point(result | choice))
        self._journal.log(self._row)
        if self.source.iterations == 0:
            findings.append("The budget is too small for one iteration: nothing was learned.")
        for sentence in filter(None, [self._guard.remark(self.critic), self.learner.remark]):
            self.note(sentence, unsettled=True)
        for sentence in filter(None, [self.learner.caution, *findings]):
            self.note(sentence)
        for sentence in [*self.source.notes, *self.plan.notes]:
            self.note(sentence)

    @contextlib.contextmanager
    def _recording_the_end(self) -> Iterator[None]:
        try:
            try:
                with self._signals.explaining():
                    yield
                self._journal.flush()
                self._record("finished")
            except OSError as error:
                cause = error if isinstance(error, CannotWrite) else f"The run stopped: {error}."
                raise RunFailed(f"{cause} Its last checkpoint is whole.") from error
        except BaseException as error:
            self.failure = error
            interrupted = isinstance(error, KeyboardInterrupt)
            # The disk may be full, and the first error is the one to show.
            with contextlib.suppress(OSError):
                self._record("interrupted" if interrupted else "failed")
                self._journal.flush()
                if not interrupted and self.source.iterations:
                    self._save_policy()
            if isinstance(error, RunFailed):
                error.run = self.run
            if isinstance(error, Interrupted):
                error.message += f" Continue the run with: zoo resume {shown(self.run.path)}"
            raise
        finally:
            self._hooks.zoo_run_finished(training=self)

    def _record(self, status: str) -> None:
        source, failure = self.source, self.failure
        result: dict[str, Any] = {"steps": source.steps, "iterations": source.iterations}
        converged = bool(self.learner.converged) and not self._unsettled and status == "finished"
        extra = {"learn_seconds": self.learn_seconds, "converged": converged}
        if not self._chosen and (leader := self._monitor.best):
            result["best"] = self._monitor.describe(leader)
        message = str(failure) if isinstance(failure, ZooError) else repr(failure)
        self.run.update(
            status=status,
            ended=time.time(),
            error=message if status == "failed" else None,
            result=self.run.record["result"] | result | extra | {"gamma": self.plan.discount},
        )
