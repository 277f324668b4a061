"""What the peers' scripts share: their arguments, and the clock that leaves evaluation out."""

import argparse
import json
import time
from collections.abc import Callable

SCREEN_EPISODES, CONFIRM_EPISODES = 10, 100


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("library")
    parser.add_argument("env")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--until", type=float, help="omit it to time the shared settings")
    parser.add_argument("--launched", type=float, help="time.time() just before the process began")
    return parser.parse_args()


class Race:
    """Seconds from process start until a policy holds a score, without the time spent judging."""

    def __init__(self, launched: float, score: float) -> None:
        self.launched, self.score = launched, score
        self.judging = 0.0
        self.seconds: float | None = None

    def won(self, mean_return: Callable[[int], float]) -> bool:
        began = time.time()
        if all(mean_return(n) >= self.score for n in (SCREEN_EPISODES, CONFIRM_EPISODES)):
            self.seconds = began - self.launched - self.judging
        self.judging += time.time() - began
        return self.seconds is not None


def report(**result: float | None) -> None:
    print(json.dumps(result))
