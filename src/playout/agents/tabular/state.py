"""What a tabular learner holds. Each array has leading axes for seeds, and in Memory for copies."""

from typing import Any, NamedTuple

import numpy as np

from playout.exact.kernels import inlined

TD, N_STEP_TD, TD_LAMBDA = range(3)  # these predict a given policy's values, and keep one a state
MONTE_CARLO, SARSA_LAMBDA, SARSA, EXPECTED_SARSA, DOUBLE_Q, Q_LEARNING = range(3, 9)
DYNA_Q, DYNA_Q_PLUS, SWEEPING = range(9, 12)


class Knobs(NamedTuple):
    """One round's settings, with its schedules applied."""

    rule: int
    gamma: float
    epsilon: float
    learning_rate: float  # 0 for a step size that falls with each pair's visits
    cooling: float  # from 1 to 0 over the run
    trace_decay: float
    planning_steps: int
    bonus: float
    threshold: float


class Tables(NamedTuple):
    q: np.ndarray  # [states, actions]; [states, 1] when predicting
    other: np.ndarray  # double Q-learning's second table
    visits: np.ndarray  # like q
    legal: np.ndarray  # bool [states, actions]
    behaviour: np.ndarray  # [states, actions]: the chances of the policy to predict
    rng: np.ndarray  # [1]


class Memory(NamedTuple):
    """One copy's episode so far."""

    at: np.ndarray  # int [4]: STATE, ACTION (-1 until chosen), LENGTH and HELD
    total: np.ndarray  # [1]
    steps: np.ndarray  # int [window, 2]: a ring of recent states and actions; -1 for a dead trace
    rewards: np.ndarray  # [window]


STATE, ACTION, LENGTH, HELD = range(4)


class Model(NamedTuple):
    """What has followed each pair (state * actions + action), as lists linked both ways."""

    sizes: np.ndarray  # int [3]: LINKS in use, pairs KNOWN, and the TIME in steps
    pairs: np.ndarray  # [pairs, 4]: WEIGHT of evidence, mean REWARD, when TRIED, and AHEAD
    values: np.ndarray  # [states], of which a pair's AHEAD is its links' weighted sum
    first_out: np.ndarray  # [pairs]: a link, or 0 for none
    first_in: np.ndarray  # [states]
    links: np.ndarray  # int [room, 4]: PAIR, SUCCESSOR, NEXT_OUT, NEXT_IN; row 0 is unused
    weights: np.ndarray  # [room]
    known: np.ndarray  # [pairs]: those that planning may draw
    queue: np.ndarray  # [2 * pairs]: priorities in the second half, and a tree of maxima before


LINKS, KNOWN, TIME = range(3)
WEIGHT, REWARD, TRIED, AHEAD = range(4)
PAIR, SUCCESSOR, NEXT_OUT, NEXT_IN = range(4)


@inlined
def tables_of(t: Any, seed: int) -> Tables:
    return Tables(t.q[seed], t.other[seed], t.visits[seed], t.legal[seed], t.behaviour, t.rng[seed])


@inlined
def memory_of(m: Any, seed: int, copy: int) -> Memory:
    return Memory(m.at[seed, copy], m.total[seed, copy], m.steps[seed, copy], m.rewards[seed, copy])


@inlined
def model_of(m: Any, k: int) -> Model:
    return Model(
        m.sizes[k],
        m.pairs[k],
        m.values[k],
        m.first_out[k],
        m.first_in[k],
        m.links[k],
        m.weights[k],
        m.known[k],
        m.queue[k],
    )
