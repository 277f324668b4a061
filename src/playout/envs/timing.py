"""Whether an environment is slow enough for worker processes to pay."""

import contextlib
import math
import os
import time
from typing import Any

import numpy as np

from playout.envs.host import Copies, parts_in
from playout.runs.machine import cores

PROBE_SECONDS, PROBE_STEPS = 0.02, 200
START_SECONDS = 0.4  # to launch a worker
EXCHANGE_SECONDS = 20e-6  # for one message to a worker and one back
MAX_WORKERS = 16


def workers_worth_starting(scratch: Copies, count: int, steps: float, guard: Any = None) -> int:
    """Times a copy. One that waits rather than computes can use more workers than cores.

    Even these steps go through the safety filter, `guard`, if there is one.
    """
    seconds, waits = _time_a_step(scratch, guard)
    shares = min(count, MAX_WORKERS, count if waits else cores())
    saved = seconds * (count - math.ceil(count / shares)) - EXCHANGE_SECONDS * (shares - 1)
    return shares - 1 if os.name == "posix" and saved * steps / count > START_SECONDS else 0


def _time_a_step(scratch: Copies, guard: Any) -> tuple[float, bool]:
    env, actions = scratch.envs[0], scratch.spaces.actions
    raw = np.zeros((1, actions.size), np.float32)
    walls: list[float] = []
    computing: list[float] = []
    deadline, fresh = time.perf_counter() + PROBE_SECONDS, True
    with contextlib.suppress(Exception):  # training meets the same fault, and can say when
        while len(walls) < 3 or (len(walls) < PROBE_STEPS and time.perf_counter() < deadline):
            if fresh:
                mask = (first := scratch.reset(0))["mask"][0]
                seen = scratch.spaces.each_observation(parts_in(first["observation"]))[0]
                for i, options in enumerate(actions.split_mask(mask) if mask.size else []):
                    raw[0, i] = options.argmax()
            action = actions.decode_each(raw)[0]
            action = guard(seen, action)[0] if guard else action
            computed, began = time.thread_time(), time.perf_counter()
            seen, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:  # with short episodes, resetting is most of the work
                seen = env.reset()[0]
            walls.append(time.perf_counter() - began)
            computing.append(time.thread_time() - computed)
            fresh = scratch.spaces.masked
            if guard and (fresh or terminated or truncated):
                guard.reset()
    waits = np.median(computing or [0]) < np.median(walls or [0]) / 2
    return float(np.mean(walls[1:] or [0])), bool(waits)
