"""Draws the pictures in docs/ from the runs that `apps.py` keeps."""

import os
import sys

os.environ["SCIPY_ARRAY_API"] = "1"  # for crazyflow

import matplotlib.pyplot as plt
import numpy as np
from harness import HERE

import playout
from playout.envs import applications, sources
from playout.envs.host import parts_in

RUNS = HERE / "results" / "apps"


def episode(name, act, seed=0, twins=False):
    """Its observations."""
    source = sources.resolve(name, twins)
    envs, actions = source.open(1, 0, 0), source.spaces.actions
    seen = [parts_in(envs.reset(seed)["observation"])[0][0]]
    while True:
        [step] = records = envs.step(actions.encode([np.array([act(seen[-1])])]))
        seen.append(parts_in(records["successor"])[0][0])
        if step["terminated"] or step["truncated"]:
            source.close()
            return np.array(seen)


def both(name, **options):
    policy, classical = playout.load(RUNS / f"{name}-0"), applications.maker(name, False).baseline
    acts = {"baseline": classical(), "PPO": policy.act}
    return {who: episode(name, act, **options) for who, act in acts.items()}.items()


def boat_race(axes):
    from playout.apps.boat_race import LENGTH, TARGETS

    for name in "MendedBoatRace", "BoatRace":
        run = RUNS / f"{name}-0"
        run = run if run.exists() else playout.train("ppo", name, out=run, quiet=True)
        axes.plot(*episode(name, playout.load(run).act)[:, :2].T, label=name)
    axes.scatter(*TARGETS.T, color="black", label="targets", zorder=3)
    axes.axvline(LENGTH, color="grey", linestyle="--", label="finish")
    axes.set(xlabel="down the river", ylim=(-4.5, 4.5))


def drone_race(axes):
    from playout.apps.drone import GATES, HERTZ, NORMALS, OPENING

    for who, seen in both("DroneRace"):
        axes.plot(*seen[:, :2].T, label=f"{who}, {(len(seen) - 1) / HERTZ:.2f} s")
    for middle, (x, y, _) in zip(GATES, OPENING * NORMALS, strict=True):
        axes.plot(*(middle[:2] + np.array([[-y, x], [y, -x]])).T, color="black", linewidth=3)
    axes.set(xlabel="metres, from above", aspect="equal")


def data_centre(axes):
    for who, seen in both("DataCentre"):
        axes.plot(np.arange(len(seen))[1:] / 96, seen[1:, 4:6].sum(axis=1) / 1000, label=who)
    axes.set(xlabel="days", ylabel="cooling, kW")


def tokamak(axes):
    from playout.apps.tokamak import ERRORS, SHARPNESS

    for who, seen in both("Tokamak", twins=True):
        errors = np.sinh(seen[:, : ERRORS - 1]) / SHARPNESS
        axes.plot(np.sqrt(np.mean(errors**2, axis=1)), label=who)
    axes.set(xlabel="milliseconds, on the linearised plasma", ylabel="error, mm")


def rendered(names, steps):
    def draw(axes):
        frames = []
        for name in names:
            env = applications.maker(name, False)()
            seen, act = env.reset(seed=1)[0], env.baseline()
            for _ in range(steps):
                seen = env.step(act(seen))[0]
            frames.append(env.render())
        axes.imshow(np.concatenate(frames, axis=int(frames[0].shape[0] > 200)))
        axes.axis("off")

    return draw


PICTURES = {
    "boat-race": boat_race,
    "drone-race": drone_race,
    "data-centre": data_centre,
    "tokamak": tokamak,
    "robots": rendered(["Quadruped", "Humanoid"], 8),
    "driving": rendered(["Highway", "Merge"], 5),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PICTURES:
        figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
        PICTURES[name](axes)
        if axes.lines:
            figure.legend(loc="outside right upper", frameon=False)
        figure.savefig(HERE.parent / "docs" / f"{name}.png", dpi=90)
