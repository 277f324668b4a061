"""Exact answers, from chapters 3 and 4 of Sutton and Barto, and the optimum behind RLHF."""

import numpy as np

from playout.demos import Demo, listed
from playout.exact import textbook
from playout.exact.mdp import MDP
from playout.exact.planning import SolveSettings, solve
from playout.maths import regularised
from playout.reporting import plots


def _random_and_optimal(mdp: MDP, gamma: float, title: str) -> Demo:
    assert mdp.cells is not None
    random, optimal = (solve(mdp, SolveSettings(gamma), policy) for policy in ("random", None))
    figure, (left, middle, right) = plots.figure(title, 3, width=3.8)
    plots.value_map(left, mdp, random.values, "values of the random policy")
    plots.value_map(middle, mdp, optimal.values, "optimal values")
    plots.arrows(
        right, mdp, optimal.action_values >= optimal.values[:, None] - 1e-5, "optimal actions"
    )
    rows = {
        "random": random.values[mdp.cells[0]].tolist(),
        "optimal": optimal.values[mdp.cells[0]].tolist(),
    }
    lines = [f"Top row under the {name} policy: {listed(row, 2)}" for name, row in rows.items()]
    return Demo("\n".join(lines), rows, figure)


def gridworld() -> Demo:
    return _random_and_optimal(textbook.gridworld(), 0.9, "The 5x5 gridworld, gamma 0.9")


def small_gridworld() -> Demo:
    return _random_and_optimal(textbook.small_gridworld(), 1, "The 4x4 gridworld, undiscounted")


def gambler() -> Demo:
    solution = solve(textbook.gambler(), SolveSettings(1))
    figure, (left, right) = plots.figure(
        "The gambler's problem: a coin that wins 40% of the time", 2
    )
    left.plot(range(1, 100), solution.values[1:100])
    left.set(xlabel="capital", ylabel="chance of reaching 100")
    capital, stake = np.nonzero(solution.action_values >= solution.values[:, None] - 1e-9)
    right.scatter(capital, np.array(solution.mdp.actions)[stake], s=8)
    right.set(xlabel="capital", ylabel="every optimal stake")
    results = {f"V({capital})": float(solution.values[capital]) for capital in (25, 50, 75)}
    return Demo(", ".join(f"{name} = {v:.2f}" for name, v in results.items()), results, figure)


def car_rental() -> Demo:
    mdp = textbook.car_rental()
    solution = solve(mdp, SolveSettings(0.9))
    figure, panels = plots.figure("Jack's car rental", 2, width=5)
    plots.value_map(panels[0], mdp, solution.policy - 5, "cars to move from first to second", None)
    plots.value_map(panels[1], mdp, solution.values, "optimal value", None)
    for axes in panels:
        axes.set(xlabel="cars at the second site", ylabel="cars at the first", ylim=(-0.5, 20.5))
        axes.set(xticks=range(0, 21, 5), yticks=range(0, 21, 5))
    results = {f"V({n},{n})": float(solution.values[22 * n]) for n in (0, 10, 20)}
    return Demo(", ".join(f"{name} = {v:.2f}" for name, v in results.items()), results, figure)


def kl_optimum() -> Demo:
    reference, reward, beta = np.array([0.4, 0.3, 0.2, 0.1]), np.array([1.0, 2, 0, 3]), 0.5
    policy = regularised.optimal_policy(reference, reward, beta)
    after, before = (
        float(regularised.objective(p, reference, reward, beta)) for p in (policy, reference)
    )
    implied = regularised.implied_reward(policy, reference, beta)

    figure, (left, right) = plots.figure("Reward minus beta times KL from a reference", 2)
    left.bar(np.arange(4) - 0.2, reference, 0.4, label="reference")
    left.bar(np.arange(4) + 0.2, policy, 0.4, label=f"optimum at beta {beta}")
    left.set(xticks=range(4), xticklabels=[f"reward {r:g}" for r in reward], ylabel="probability")
    left.legend(frameon=False)
    betas = np.geomspace(0.05, 20, 200)
    right.semilogx(
        betas, [regularised.optimal_policy(reference, reward, b) @ reward for b in betas]
    )
    right.set(xlabel="beta", ylabel="the optimum's mean reward")
    text = (
        f"Optimal policy: {listed(policy, 4)}\n"
        f"Objective: {after:.4f}, against {before:.4f} for the reference\n"
        f"Reward differences recovered from the policy: {listed(implied - implied[0], 0)}"
    )
    results = {"policy": policy.tolist(), "objective": after, "reference_objective": before}
    return Demo(text, {**results, "reward_differences": (implied - implied[0]).tolist()}, figure)
