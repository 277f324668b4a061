"""What the peers' scripts share: their arguments, and the clock that leaves evaluation out."""

import argparse
import json
import math
import time
from collections.abc import Callable

SCREEN_EPISODES, CONFIRM_EPISODES = 10, 100


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("library")
    parser.add_argument("algorithm")
    parser.add_argument("env")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--until", type=float, help="omit it to time the shared settings")
    parser.add_argument("--launched", type=float, help="time.time() just before the process began")
    parser.add_argument("--patience", type=float, default=math.inf, help="seconds to race for")
    parser.add_argument("--threads", type=int, default=1, help="PyTorch's")
    return parser.parse_args()


class Race:
    """Seconds from process start until a policy holds a score, without the time spent judging."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.launched, self.score, self.patience = args.launched, args.until, args.patience
        self.judging = 0.0
        self.seconds: float | None = None

    @property
    def clock(self) -> float:
        return time.time() - self.launched - self.judging

    @property
    def over(self) -> bool:
        return self.seconds is not None or self.clock > self.patience

    def judge(self, mean_return: Callable[[int], float]) -> None:
        began, clock = time.time(), self.clock
        if all(mean_return(n) >= self.score for n in (SCREEN_EPISODES, CONFIRM_EPISODES)):
            self.seconds = clock
        self.judging += time.time() - began


def report(**result: float | None) -> None:
    print(json.dumps(result))
