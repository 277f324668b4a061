"""Trains on each example with no settings, and prints how much of the optimum it reaches."""

import argparse
import tempfile

import numpy as np
from battery import Batteries
from boiler import Boiler
from scheduling import Scheduling
from stock import Stock

import playout

EXAMPLES = (Stock, Scheduling, Boiler, Batteries)


def random_return(env, episodes=1000):
    env.action_space.seed(0)
    total = 0.0
    for episode in range(episodes):
        info, ended = env.reset(seed=episode)[1], False
        while not ended:
            action = env.action_space.sample(info.get("action_mask"))
            _, reward, terminated, truncated, info = env.step(action)
            total, ended = total + reward, terminated or truncated
    return total / episodes


def share_of_optimum(make, run, episodes):
    """(score - random) / (optimum - random), for each of the run's seeds."""
    random, scores = random_return(make()), playout.evaluate(run, make, episodes).seeds
    return (np.array(scores) - random) / (make().optimum() - random)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", nargs="?", default="ppo")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for make in EXAMPLES:
        with tempfile.TemporaryDirectory() as out:
            try:
                run = playout.train(args.algorithm, make, seeds=args.seeds, out=out, quiet=True)
            except playout.PlayoutError as refusal:
                print(make.__name__, refusal)
                continue
            shares = share_of_optimum(make, run, 20_000 if make is Scheduling else 2000)
        print(make.__name__, *(f"{share:.1%}" for share in shares), f"in {run.seconds:.0f} s")


if __name__ == "__main__":
    main()
