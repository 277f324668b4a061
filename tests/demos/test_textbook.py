"""Each demo reproduces the book's numbers."""

import numpy as np
import pytest
from pytest import approx

from playout import demos
from playout.cli import main

RIGHT = {
    "three-arms": {
        "greedy": {"reward": approx(400, abs=4), "best_pulls": 0},
        "epsilon 0.1": {"reward": approx(1331, abs=10), "best_pulls": approx(1790, abs=25)},
    },
    "testbed": approx({"greedy": 1.04, "epsilon 0.01": 1.32, "epsilon 0.1": 1.38}, abs=0.03),
    "gridworld": {
        "random": approx([3.31, 8.79, 4.43, 5.32, 1.49], abs=0.005),
        "optimal": approx([21.98, 24.42, 21.98, 19.42, 17.48], abs=0.005),
    },
    "small-gridworld": {"random": approx([0, -14, -20, -22]), "optimal": approx([0, -1, -2, -3])},
    "gambler": approx({"V(25)": 0.16, "V(50)": 0.4, "V(75)": 0.64}),
    "car-rental": approx({"V(0,0)": 421.41, "V(10,10)": 574.95, "V(20,20)": 636.99}, abs=0.005),
    "kl-optimum": {
        "policy": approx([0.0494, 0.2735, 0.0033, 0.6738], abs=5e-5),
        "objective": approx(2.0462, abs=5e-5),
        "reference_objective": approx(1.3),
        "reward_differences": approx([0, 1, -1, 2]),
    },
    "random-walk": {
        "learned": approx(np.arange(1, 6) / 6, abs=0.005),
        "true": approx(np.arange(1, 6) / 6),
    },
    # The book's figure is a mean of 100 million games, so its own standard error is 1e-4.
    "blackjack": {"exact": approx(-0.27726, abs=2e-4), "learned": approx(-0.27726, abs=0.008)},
    "cliff": {
        "Q-learning": {"mean": approx(-50, abs=2), "sd": approx(7, abs=2), "path": 13, "loops": 0},
        "SARSA": {
            "mean": approx(-27, abs=2),
            "sd": approx(7, abs=3),
            "path": 17,
            "loops": approx(40, abs=18),
        },
    },
    "windy-gridworld": {"shortest": 15, "path": 15, "loops": approx(0, abs=10)},
    "dyna-maze": {
        "shortest": 14,
        "episodes": {"0": approx(25, abs=4), "5": approx(5, abs=1), "50": approx(3, abs=1)},
    },
}


@pytest.mark.parametrize("name", demos.DEMOS)
def test_demo(name):
    assert demos.run(name).results == RIGHT[name]


def test_the_command_draws_a_picture(capsys, tmp_path):
    assert main(["demo", "cliff"]) == 0
    assert "loops in" in capsys.readouterr().out
    assert (tmp_path / "runs/cliff/cliff.png").read_bytes().startswith(b"\x89PNG")
