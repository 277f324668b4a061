"""The update rules, numbered as in Sutton and Barto (2018).

Only termination makes a successor worthless. At a time limit every rule bootstraps from it.
"""

from playout.agents.tabular import state as s
from playout.agents.tabular.parts import best, choose, expected, greedy, nudge, step_size
from playout.agents.tabular.state import HELD, LENGTH, Knobs, Memory, Tables
from playout.exact.kernels import inlined, uniform


@inlined
def off_policy(
    k: Knobs, t: Tables, state: int, action: int, reward: float, after: int, discount: float
) -> None:
    """The rules that need no next action."""
    q = t.q
    if k.rule == s.EXPECTED_SARSA:  # (6.9)
        ahead = expected(k, t, after)
    elif k.rule == s.DOUBLE_Q:  # (6.10): one table picks the action, and the other values it
        q, judge = (t.q, t.other) if uniform(t.rng) < 0.5 else (t.other, t.q)
        ahead = judge[after, greedy(q, q, t, after)]
    else:  # Q-learning (6.8)
        ahead = best(q, t.legal, after)
    nudge(k, t, q, state, action, reward + discount * ahead)


@inlined
def on_policy(
    k: Knobs,
    t: Tables,
    m: Memory,
    state: int,
    action: int,
    reward: float,
    after: int,
    discount: float,
    ended: bool,
) -> int:
    """The rules that follow the action really taken next, which this returns."""
    following = choose(k, t, after)
    predicting = k.rule <= s.TD_LAMBDA
    column = 0 if predicting else action
    ahead = discount * t.q[after, 0 if predicting else following]
    if k.rule == s.TD or k.rule == s.SARSA:  # (6.2), (6.7)
        nudge(k, t, t.q, state, column, reward + ahead)
        return following

    window = len(m.rewards)
    newest = m.at[LENGTH] % window
    m.steps[newest, 0], m.steps[newest, 1], m.rewards[newest] = state, column, reward
    m.at[HELD] = min(m.at[HELD] + 1, window)
    if k.rule == s.TD_LAMBDA or k.rule == s.SARSA_LAMBDA:
        _traces(k, t, m, newest, reward + ahead - t.q[state, column])
    elif ended or m.at[HELD] == window:
        _returns(k, t, m, newest, ahead, ended or k.rule == s.MONTE_CARLO)
    return following


@inlined
def _returns(k: Knobs, t: Tables, m: Memory, newest: int, ahead: float, all_held: bool) -> None:
    """n-step TD (7.2) updates the oldest step held; every-visit Monte Carlo (5.3), all of them."""
    for age in range(m.at[HELD]):
        i = newest - age  # a negative index wraps around the ring
        target = m.rewards[i] + ahead
        if all_held or age == m.at[HELD] - 1:
            nudge(k, t, t.q, m.steps[i, 0], m.steps[i, 1], target)
        ahead = k.gamma * target
    m.at[HELD] = 0 if all_held else m.at[HELD] - 1


@inlined
def _traces(k: Knobs, t: Tables, m: Memory, newest: int, error: float) -> None:
    """TD(lambda) and SARSA(lambda) (12.7), with replacing traces, which a step size of 1 cannot
    make diverge. The ring holds the steps whose traces still matter."""
    now, column = m.steps[newest, 0], m.steps[newest, 1]
    t.visits[now, column] += 1
    for age in range(m.at[HELD]):
        state, action = m.steps[newest - age, 0], m.steps[newest - age, 1]
        if age and state == now and action == column:
            m.steps[newest - age, 0] = -1
        elif state >= 0:
            t.q[state, action] += step_size(k, t.visits[state, action]) * error
        error *= k.gamma * k.trace_decay
