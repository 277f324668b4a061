"""Trains each application by its preset, and judges it beside its baseline. Runs are reused."""

import argparse
import json
import time
from pathlib import Path

from harness import HERE, playout_command, run, run_parts, table

UNSEEN = "mass=1.31:1.45", "friction=0.28:0.34", "action_delay=3"
MILD = "strength=0.85:1.15", "push=0:0.3", "sensor_noise=0:0.02"  # within training's ranges
WORLDS = {"unseen": UNSEEN, "unseen, mild": UNSEEN + MILD, "heavy and late": UNSEEN[::2] + MILD}


def trained(results, args, name, *words):
    if not (folder := args.results.with_suffix("") / f"{name}-{args.seed}").exists():
        began = time.time()
        done = run(playout_command("train", *words, "--seed", args.seed, "--out", folder))
        seconds = round(time.time() - began)
        results.record(name, "training", args.seed, seconds=seconds, steps=done["steps"])
    return folder


def judged(results, args, folder, what, episodes, *more):
    score = run(playout_command("eval", folder, "--episodes", episodes, *more))
    for who, one in ("policy", score), ("baseline", score["baseline"]):
        if one:
            found = {name: one[name] for name in ("mean", "episodes", "measures", "intervals")}
            results.record(folder.name, f"{what}, {who}", args.seed, **found)


def beside_baseline(name, episodes):
    def part(results, args, scratch):
        folder = trained(results, args, name, "ppo", name)
        judged(results, args, folder, "as trained", episodes, "--against", "baseline")

    return part


def walking(name):
    def part(results, args, scratch):
        beside_baseline(name, 100)(results, args, scratch)
        folder = trained(results, args, name, "ppo", name)
        for what, ranges in WORLDS.items():
            judged(
                results, args, folder, what, 200, "--against", "baseline", "--randomise", *ranges
            )

    return part


def unrandomised(results, args, scratch):
    """Judged in the worlds that the randomised one is."""
    from playout.agents import preset_for

    folder = trained(results, args, "Unrandomised", "ppo", "Quadruped", "--randomise")
    ranges = preset_for("ppo", "Quadruped")["randomise"]
    judged(results, args, folder, "its own world", 100)
    judged(results, args, folder, "as trained", 100, "--randomise", *ranges)
    for what, others in WORLDS.items():
        judged(results, args, folder, what, 200, "--randomise", *ranges, *others)


def driving(name):
    def part(results, args, scratch):
        driver = f"playout.apps.driving:{name.lower()}_driver"
        copy = trained(results, args, f"{name}Copy", "dagger", name, "--expert", driver)
        folder = trained(results, args, name, "ppo", name, "--init", copy)
        judged(results, args, folder, "highway-env", 500, "--against", "baseline")

    return part


PARTS = {
    "DroneRace": beside_baseline("DroneRace", 1000),
    "DataCentre": beside_baseline("DataCentre", 100),
    "Tokamak": beside_baseline("Tokamak", 6),
    **{name: driving(name) for name in ("Highway", "Merge", "Junction")},
    **{name: walking(name) for name in ("Quadruped", "Humanoid")},
    "Unrandomised": unrandomised,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, default=HERE / "results" / "apps.json")
    rows = [
        [*key.split("|"), json.dumps(measures)]
        for key, seeds in run_parts(PARTS, parser.parse_args()).rows.items()
        for measures in seeds.values()
    ]
    print(table(["Run", "Measure", "Result"], rows))


if __name__ == "__main__":
    main()
