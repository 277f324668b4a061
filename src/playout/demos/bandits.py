"""Exploration, in chapter 2 of Sutton and Barto."""

from playout.demos import Demo
from playout.exact.bandits.simulation import Simulation, SimulationSettings, simulate
from playout.reporting import plots


def _epsilons(
    arms: list[float] | int, epsilons: list[float], ties: str, how: SimulationSettings
) -> Simulation:
    strategies = [f"epsilon-greedy:epsilon={epsilon},ties={ties}" for epsilon in epsilons]
    found = simulate(arms, strategies, how)
    names = [f"epsilon {epsilon}" if epsilon else "greedy" for epsilon in epsilons]
    return Simulation(found.steps, dict(zip(names, found.results.values(), strict=True)))


def three_arms() -> Demo:
    found = _epsilons([0.2, 0.5, 0.7], [0, 0.1], "first", SimulationSettings(500, 2000))
    results = {
        name: {"reward": r.total.mean, "best_pulls": r.best_pulls}
        for name, r in found.results.items()
    }
    lines = [
        f"{name} earns {r['reward']:,.0f}, with {r['best_pulls']:,.0f} pulls of the best arm."
        for name, r in results.items()
    ]
    title = "Arms paying 0.2, 0.5 and 0.7: 2,000 pulls, 500 runs"
    return Demo("\n".join([title, *lines]), results, plots.regret(found, title))


def testbed() -> Demo:
    found = _epsilons(10, [0, 0.01, 0.1], "random", SimulationSettings(10_000, 1000))
    figure = plots.regret(found, "The 10-armed testbed, 10,000 runs")
    results = {name: float(r.reward_curve[-10:].mean()) for name, r in found.results.items()}
    lines = [f"{name}: a reward of {reward:.2f} by step 1,000" for name, reward in results.items()]
    return Demo("\n".join(lines), results, figure)
