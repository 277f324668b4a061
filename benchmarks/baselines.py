"""Tunes an application's baseline, on what its policy trains on, and prints its GAINS."""

import argparse
import os

os.environ["SCIPY_ARRAY_API"] = "1"  # for crazyflow

import numpy as np
from scipy.optimize import minimize

from playout import agents
from playout.control import rigging
from playout.envs import applications, ranges, sources


def lap(ends):
    """Fastest, while it finishes a little over 90%."""
    seconds = np.nanmean(ends["lap_seconds"]) if ends["finished"].any() else 12
    return seconds + 10 * max(0.92 - ends["finished"].mean(), 0)


def loss(ends):
    return -ends["return"].mean()


# name -> (copies, episodes of each, what to make small)
TASKS = {
    "Quadruped": (8, 1, loss),
    "Humanoid": (16, 1, loss),
    "DroneRace": (512, 1, lap),
    "DataCentre": (1, 16, loss),
    "Tokamak": (128, 1, loss),
    **dict.fromkeys(("Highway", "Merge", "Junction"), (16, 20, loss)),
}


def played(envs, controller, seed):
    """Each copy's first episode: its return and its last measures."""
    records, live, actions = envs.reset(seed), np.ones(envs.count, bool), envs.spaces.actions
    total, notes = np.zeros(envs.count), np.zeros_like(records["notes"])
    while live.any():
        records = envs.step(actions.encode([controller(records["observation"]["part0"])]))
        total[live] += records["reward"][live]
        notes[live] = records["notes"][live]
        live &= ~(records["terminated"] | records["truncated"])
    return np.column_stack([total, notes])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=TASKS)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--spread", type=float, default=0.4, help="of the first guesses, in logs")
    args = parser.parse_args()
    (copies, episodes, judge), kind = (
        TASKS[args.name],
        applications.maker(args.name, False).baseline,
    )
    drawn = ranges.parsed(agents.preset_for("ppo", args.name).get("randomise", ()))
    envs = rigging.randomised(sources.resolve(args.name), drawn).open(copies, 0, 0)
    best = [np.inf]

    def tried(logs):
        gains = np.exp(logs)
        rows = np.vstack([played(envs, kind(gains), copies * i) for i in range(episodes)])
        ends = dict(zip(["return", *envs.spaces.notes], rows.T, strict=True))
        if (found := judge(ends)) < best[0]:
            best[0], known = found, [k for k, x in ends.items() if not np.isnan(x).all()]
            means = {name: round(float(np.nanmean(ends[name])), 3) for name in known}
            means = {name: x for name, x in means.items() if not name.startswith(ranges.DRAWN)}
            print(tuple(float(f"{x:.3g}") for x in gains), means, flush=True)
        return found

    start = np.log(kind.GAINS)
    simplex = np.vstack([start, start + args.spread * np.eye(len(start))])
    options = dict(maxfev=args.trials, initial_simplex=simplex, adaptive=True, xatol=0.01)
    minimize(tried, start, method="Nelder-Mead", options=options)


if __name__ == "__main__":
    main()
