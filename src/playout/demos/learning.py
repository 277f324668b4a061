"""Learning from experience, in chapters 5, 6 and 8 of Sutton and Barto."""

from collections import Counter
from typing import Any

import numpy as np

from playout.agents.tabular import settings
from playout.agents.tabular.learners import Learners
from playout.agents.tabular.stepping import LENGTHS, RETURNS
from playout.demos import Demo, listed
from playout.exact import textbook
from playout.exact.mdp import MDP
from playout.exact.planning import SolveSettings, policy_chances, solve
from playout.reporting import plots

UNCUT = 10**6  # steps: the book's episodes have no time limit


def _episodes(learners: Learners, mdp: MDP, count: int) -> np.ndarray:
    """A tally [runs, episodes, 4]."""
    return learners.run(mdp.sampler._replace(max_steps=UNCUT), [0.0] * count, UNCUT, episodes=1)


def _greedy_path(learners: Learners, mdp: MDP, run: int) -> tuple[int, ...] | None:
    """The states from start to end in a world without chance, or None if the path loops."""
    world, actions = mdp.sampler, learners.chances(run).argmax(axis=1)
    states = [int(mdp.starts.argmax())]
    while not mdp.terminal[states[-1]]:
        states.append(int(world.successor[world.outcomes[states[-1], actions[states[-1]], 0]]))
        if states[-1] in states[:-1]:
            return None
    return tuple(states)


def _usual_path(learners: Learners, mdp: MDP) -> tuple[tuple[int, ...], int]:
    """The commonest greedy path of the commonest length, and in how many runs the path loops."""
    found = [_greedy_path(learners, mdp, run) for run in range(len(learners.seeds))]
    paths = [path for path in found if path]
    length = Counter(map(len, paths)).most_common(1)[0][0]
    return Counter(p for p in paths if len(p) == length).most_common(1)[0][0], found.count(None)


def random_walk() -> Demo:
    mdp = textbook.random_walk()
    truth = solve(mdp, SolveSettings(1), "random").values[1:6]
    figure, (left, right) = plots.figure("TD(0) on the random walk, 1,000 runs", 2)
    behaviour = policy_chances("random", mdp.legal, mdp.states, mdp.actions)
    for rate in (0.15, 0.05, 0.01):
        learners = Learners(settings.TD(1, rate, 0.5), mdp.legal, range(1000), behaviour=behaviour)
        history = []
        for _ in range(400):
            _episodes(learners, mdp, 1)
            history.append(learners.q[:, 1:6, 0].copy())
        errors = np.sqrt(np.square(np.array(history) - truth).mean(axis=2))
        plots.runs_curve(right, errors.T, f"step size {rate}")
    for episodes in (10, 100, 400):
        left.plot(
            list("ABCDE"), history[episodes - 1].mean(axis=0), "o-", label=f"{episodes} episodes"
        )
    _episodes(learners, mdp, 1600)
    learned = learners.q[:, 1:6, 0].mean(axis=0)
    left.plot(list("ABCDE"), truth, "k--", label="true values")
    left.set(xlabel="state", ylabel="mean estimate, step size 0.01")
    left.legend(frameon=False)
    right.set(xlabel="episodes", ylabel="root mean square error")
    text = f"After 2,000 episodes: {listed(learned, 3)}\nTrue values:          {listed(truth, 3)}"
    return Demo(text, {"learned": learned.tolist(), "true": truth.tolist()}, figure)


def blackjack() -> Demo:
    mdp = textbook.blackjack()
    rule = [0 if state == "over" or int(state.split()[1]) >= 20 else 1 for state in mdp.states]
    exact = solve(mdp, SolveSettings(1), rule).values
    behaviour = policy_chances(rule, mdp.legal, mdp.states, mdp.actions)
    whole_returns = settings.NStepTD(1, n_steps=30)  # longer than any hand, so Monte Carlo
    learners = Learners(whole_returns, mdp.legal, range(20), behaviour=behaviour)
    learners.run(mdp.sampler, [1.0], 2_000_000)
    estimates = learners.q[:, :, 0].mean(axis=0)

    figure, panels = plots.figure(
        "Blackjack, sticking on 20: values learned from whole episodes", 2, 5
    )
    for axes, ace in zip(panels, (True, False), strict=True):
        hands = [
            [textbook.hand(total, ace, dealer) for dealer in range(1, 11)]
            for total in range(12, 22)
        ]
        grid = estimates[np.vectorize(list(mdp.states).index)(hands)]
        image = axes.imshow(
            grid, origin="lower", extent=(0.5, 10.5, 11.5, 21.5), cmap="RdBu", vmin=-1, vmax=1
        )
        axes.set(
            title="usable ace" if ace else "no usable ace",
            xlabel="dealer shows",
            ylabel="player's sum",
        )
    figure.colorbar(image, shrink=0.8)
    state = list(mdp.states).index(textbook.hand(13, True, 2))
    text = f"Soft 13 against a 2: exactly {exact[state]:.5f}, learned {estimates[state]:.3f}"
    return Demo(text, {"exact": float(exact[state]), "learned": float(estimates[state])}, figure)


def cliff() -> Demo:
    mdp, results, lines = textbook.cliff(), {}, []
    figure, (left, right) = plots.figure("Cliff walking: step size 0.5, epsilon 0.1, 200 runs", 2)
    plots.value_map(right, mdp, None, "the usual greedy path")
    right.fill_between([0.5, 10.5], 2.5, 3.5, color="0.4")
    right.text(5.5, 3, "the cliff", ha="center", va="center", color="white")
    rivals: Any = ("Q-learning", settings.QLearning, 0.08), ("SARSA", settings.Sarsa, -0.08)
    for name, kind, offset in rivals:
        learners = Learners(kind(gamma=1, learning_rate=0.5, epsilon=0.1), mdp.legal, range(200))
        returns = _episodes(learners, mdp, 500)[..., RETURNS]
        late, (path, loops) = returns[:, -100:].mean(axis=1), _usual_path(learners, mdp)
        plots.runs_curve(left, returns, name)
        plots.path(right, mdp, path, f"{name}, {len(path) - 1} steps", offset)
        results[name] = {
            "mean": late.mean(),
            "sd": late.std(),
            "path": len(path) - 1,
            "loops": loops,
        }
        lines.append(
            f"{name}: {late.mean():.0f} (sd {late.std():.0f}) over the last 100 episodes. "
            f"Its greedy path usually has {len(path) - 1} steps, and loops in {loops} of 200 runs."
        )
    left.set(xlabel="episode", ylabel="return while exploring (95% interval)", ylim=(-120, 0))
    return Demo("\n".join(lines), results, figure)


def windy_gridworld() -> Demo:
    mdp = textbook.windy_gridworld()
    learners = Learners(settings.Sarsa(1, 0.1, epsilon=0.1), mdp.legal, range(100))
    lengths = _episodes(learners, mdp, 1500)[..., LENGTHS]
    path, loops = _usual_path(learners, mdp)
    shortest = round(-(solve(mdp, SolveSettings(1)).start_value or 0))
    figure, (left, right) = plots.figure("SARSA in the windy gridworld, 100 runs", 2)
    plots.runs_curve(left, lengths, "step size 0.1, epsilon 0.1")
    left.set(xlabel="episode", ylabel="steps (95% interval)", yscale="log")
    plots.value_map(right, mdp, None, "wind blows upwards, by the number above each column")
    right.set(xticks=range(10), xticklabels=textbook.WIND)
    right.xaxis.tick_top()
    plots.path(right, mdp, path, f"the usual greedy path, {len(path) - 1} steps")
    text = f"The shortest path has {shortest} steps. "
    text += f"SARSA's usually has {len(path) - 1}, and loops in {loops} of 100 runs."
    return Demo(text, {"shortest": shortest, "path": len(path) - 1, "loops": loops}, figure)


def dyna_maze() -> Demo:
    mdp, needed = textbook.dyna_maze(), {}
    shortest = (
        int(
            np.argmax([solve(mdp, SolveSettings(horizon=n)).start_value or 0 for n in range(1, 30)])
        )
        + 1
    )
    figure, (left, right) = plots.figure("Dyna-Q in the maze, 100 runs", 2)
    for planning in (0, 5, 50):
        learners = Learners(
            settings.DynaQ(0.95, 0.1, epsilon=0.1, planning_steps=planning), mdp.legal, range(100)
        )
        lengths = _episodes(learners, mdp, 50)[..., LENGTHS]
        plots.runs_curve(left, lengths[:, 1:], f"{planning} planning steps", first=2)
        needed[str(planning)] = int(np.argmax(lengths.mean(axis=0) < 2 * shortest)) + 1
    left.set(xlabel="episode", ylabel="steps (95% interval)")
    plots.arrows(right, mdp, learners.chances(0) > 0, "one run's policy, with 50 planning steps")
    counts = ", ".join(f"{episodes} with {planning}" for planning, episodes in needed.items())
    text = f"The shortest path has {shortest} steps. "
    text += f"Episodes until they take under twice that: {counts} planning steps."
    return Demo(text, {"shortest": shortest, "episodes": needed}, figure)
