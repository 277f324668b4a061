"""Feeds the rules with steps: drawn from an MDP in one compiled loop, or given by a host."""

import math

import numpy as np

from playout.agents.tabular import state as s
from playout.agents.tabular.parts import choose, drawn
from playout.agents.tabular.planning import plan
from playout.agents.tabular.rules import off_policy, on_policy
from playout.agents.tabular.state import ACTION, HELD, LENGTH, STATE, Knobs, Memory, Model, Tables
from playout.exact.kernels import inlined, kernel, uniform
from playout.exact.mdp import Sampler

EPISODES, RETURNS, LENGTHS, LONGEST = range(4)  # a tally's columns


@inlined
def _search(cumulative: np.ndarray, low: int, high: int, rng: np.ndarray) -> int:
    """Draws an index in range(low, high)."""
    if high - low > 1:
        point, size = uniform(rng), high - low
        while size > 1:
            half = size // 2
            low += half * (cumulative[low + half - 1] <= point)
            size -= half
    return low


@inlined
def _outcome(world: Sampler, state: int, action: int, rng: np.ndarray) -> int:
    return _search(
        world.cumulative, world.outcomes[state, action, 0], world.outcomes[state, action, 1], rng
    )


@inlined
def _observe(
    k: Knobs,
    t: Tables,
    m: Memory,
    model: Model,
    reward: float,
    after: int,
    terminated: bool,
    ended: bool,
) -> None:
    """Learns from the step that `m` was about to take, and moves it on."""
    state, action, discount, following = m.at[STATE], m.at[ACTION], k.gamma * (not terminated), -1
    if k.rule <= s.SARSA:
        following = on_policy(k, t, m, state, action, reward, after, discount, ended)
    elif k.rule < s.DYNA_Q or (k.learning_rate and k.rule != s.SWEEPING):
        off_policy(k, t, state, action, reward, after, discount)
    if k.rule >= s.DYNA_Q:
        plan(k, t, model, state, action, reward, -1 if terminated else after)
    m.at[STATE], m.at[ACTION], m.at[LENGTH] = after, following, m.at[LENGTH] + 1
    m.total[0] += reward
    if ended:
        m.at[STATE], m.at[ACTION], m.at[LENGTH], m.at[HELD], m.total[0] = -1, -1, 0, 0, 0.0


@inlined
def _scheduled(k: Knobs, now: np.ndarray) -> Knobs:
    return Knobs(
        k.rule,
        k.gamma,
        now[0],
        k.learning_rate,
        now[1],
        k.trace_decay,
        k.planning_steps,
        now[2],
        k.threshold,
    )


@kernel
def run(
    start: int,
    stop: int,
    knobs: Knobs,
    schedule: np.ndarray,
    tables: Tables,
    memories: Memory,
    models: Model,
    world: Sampler,
    steps: int,
    episodes: int,
    tally: np.ndarray,
) -> None:
    """A round for each row of `schedule`, of `steps` steps or `episodes` episodes if sooner.

    `tally` is [seeds, rounds, 4].
    """
    for seed in range(start, stop):
        t, m, model = (
            s.tables_of(tables, seed),
            s.memory_of(memories, seed, 0),
            s.model_of(models, seed),
        )
        for number in range(len(schedule)):
            k, counts = _scheduled(knobs, schedule[number]), tally[seed, number]
            for _ in range(steps):
                if m.at[STATE] < 0:
                    m.at[STATE] = _search(world.starts, 0, len(world.starts), t.rng)
                if m.at[ACTION] < 0:
                    m.at[ACTION] = choose(k, t, m.at[STATE])
                i = _outcome(world, m.at[STATE], m.at[ACTION], t.rng)
                length, total = m.at[LENGTH] + 1, m.total[0] + world.reward[i]
                ended = world.terminal[i] or length >= world.max_steps
                _observe(
                    k, t, m, model, world.reward[i], world.successor[i], world.terminal[i], ended
                )
                if ended:
                    counts[EPISODES] += 1
                    counts[RETURNS] += total
                    counts[LENGTHS] += length
                    counts[LONGEST] = max(counts[LONGEST], length)
                    if counts[EPISODES] == episodes:
                        break


@inlined
def _row(entries: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> int:
    """An observation's row of the table, or -1 if it is outside its space."""
    row = 0
    for i in range(len(counts)):
        if not 0 <= entries[i] - starts[i] < counts[i]:
            return -1
        row = row * counts[i] + entries[i] - starts[i]
    return row


@kernel
def respond(
    k: Knobs,
    tables: Tables,
    memories: Memory,
    models: Model,
    entries: np.ndarray,
    reward: np.ndarray,
    flags: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    actions: np.ndarray,
) -> bool:
    """Learns from each copy's last step, and writes its next action. False at a flawed step.

    For each copy, `entries` has the observation and the successor, and `flags` has terminated,
    truncated, skipped and then the mask.
    """
    copies = memories.at.shape[1]
    for i in range(len(actions)):
        seed, terminated, ended, skipped = (
            i // copies,
            flags[i, 0],
            flags[i, 0] or flags[i, 1],
            flags[i, 2],
        )
        t, m = s.tables_of(tables, seed), s.memory_of(memories, seed, i % copies)
        state, after = _row(entries[i, 0], starts, counts), _row(entries[i, 1], starts, counts)
        stepped = m.at[ACTION] >= 0 and not skipped
        if (
            (state < 0 and not terminated)
            or (stepped and after < 0 and not terminated)
            or not math.isfinite(reward[i])
        ):
            return False
        state, after, any_legal = max(state, 0), max(after, 0), False
        for legal in flags[i, 3:]:
            any_legal |= legal
        for action in range(flags.shape[1] - 3 if any_legal else 0):  # an ending may have no mask
            t.legal[state, action] = flags[i, 3 + action]
        if stepped:
            _observe(k, t, m, s.model_of(models, seed), reward[i], after, terminated, ended)
        if m.at[ACTION] < 0 or skipped:
            m.at[STATE], m.at[ACTION] = state, choose(k, t, state)
        actions[i, 0] = m.at[ACTION]
    return True


@kernel
def play(
    world: Sampler, chances: np.ndarray, legal: np.ndarray, rng: np.ndarray, returns: np.ndarray
) -> int:
    """Fills `returns` with episodes of a fixed policy. Returns the steps that they took."""
    steps = 0
    for episode in range(len(returns)):
        state = _search(world.starts, 0, len(world.starts), rng)
        for _ in range(world.max_steps):
            i = _outcome(world, state, drawn(chances, legal, state, rng), rng)
            state, steps = np.int64(world.successor[i]), steps + 1
            returns[episode] += world.reward[i]
            if world.terminal[i]:
                break
    return steps
