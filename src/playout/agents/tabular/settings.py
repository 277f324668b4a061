"""Each tabular algorithm's rule and settings."""

from dataclasses import dataclass
from typing import Any, ClassVar

from playout.agents.tabular import state
from playout.envs.rig import Rig
from playout.runs.settings import setting


@dataclass(frozen=True)
class Common(Rig):
    rule: ClassVar[int]
    gamma: float = setting(0.99, "discount", low=0, high=1)
    learning_rate: float | None = setting(
        None, "a fixed step size; else it falls with visits", positive=True, high=1
    )
    initial_value: float = setting(0.0, "of every entry; a high one makes the learner explore")
    num_envs: int | None = setting(
        None, "copies of a host environment that share the table", low=1, high=2**16
    )


@dataclass(frozen=True)
class TD(Common):
    rule = state.TD
    policy: Any = setting(
        "random", "to predict: random, or a table of state, action [, probability]"
    )


@dataclass(frozen=True)
class NStepTD(TD):
    rule = state.N_STEP_TD
    n_steps: int = setting(4, "rewards before the bootstrap", low=1, high=10**5)


@dataclass(frozen=True)
class Traces(Common):
    trace_decay: float = setting(0.8, "lambda", low=0, high=1)


@dataclass(frozen=True)
class TDLambda(Traces, TD):
    rule = state.TD_LAMBDA


@dataclass(frozen=True)
class QLearning(Common):
    rule = state.Q_LEARNING
    epsilon: float | None = setting(
        None, "a fixed chance of a random action; else it falls from 1", low=0, high=1
    )


class DoubleQLearning(QLearning):
    rule = state.DOUBLE_Q


class MonteCarlo(QLearning):
    rule = state.MONTE_CARLO


class Sarsa(QLearning):
    rule = state.SARSA


class ExpectedSarsa(QLearning):
    rule = state.EXPECTED_SARSA


@dataclass(frozen=True)
class SarsaLambda(Traces, QLearning):
    rule = state.SARSA_LAMBDA


@dataclass(frozen=True)
class DynaQ(QLearning):
    rule = state.DYNA_Q
    planning_steps: int = setting(10, "imagined steps after each real one", low=0, high=10**6)


@dataclass(frozen=True)
class DynaQPlus(DynaQ):
    rule = state.DYNA_Q_PLUS
    bonus: float = setting(1e-3, "kappa, times the root of the steps since a pair was tried", low=0)


@dataclass(frozen=True)
class PrioritisedSweeping(QLearning):
    rule = state.SWEEPING
    planning_steps: int = setting(10, "updates after each real step, at most", low=1, high=10**6)
    threshold: float = setting(1e-9, "smaller errors are not queued", low=0)
