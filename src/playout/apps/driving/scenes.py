"""From highway-env's table of nearby cars to the time to collision after each manoeuvre.

Places are complex numbers, in metres. Other cars are taken to keep their speed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

HORIZON = 6.0  # seconds
TIMES = np.linspace(0.25, HORIZON, 24)
LANE, RESPONSE = 4.0, 0.6  # a lane's width, and the seconds in which a car follows an order
SETTLED = 1 - np.exp(-TIMES / RESPONSE)  # the share of an order that has been carried out


def first_contact(close: np.ndarray) -> np.ndarray:
    """[manoeuvres, cars, times] -> seconds [manoeuvres]"""
    return np.where(close.any(axis=1), TIMES, HORIZON + 1).min(axis=1)


def travelled(speed: float, targets: np.ndarray) -> np.ndarray:
    """[manoeuvres, times]"""
    return targets[:, None] * TIMES + (speed - targets[:, None]) * RESPONSE * SETTLED


@dataclass
class Motorway:
    """Manoeuvres: left, keep on, right, faster, slower."""

    lanes: int
    # It cannot go below its lowest speed, as others can, so above that it leaves more room ahead.
    headway: float = 0.0  # seconds
    speeds = np.array([20.0, 25.0, 30.0])
    eagerness = np.array([2, 3, 1, 4, 0])
    size = 5 + 2 + 3 * 5

    def look(self, table: np.ndarray) -> tuple[float, np.ndarray]:
        """Its speed; and the times to collision, its speed and lane, and each near lane's cars."""
        rows = table[table[:, 0] > 0, 1:] * [200, LANE * self.lanes, 80, 80]
        (_, y, speed, drift), (gap, beside, gaining, sliding) = rows[0], rows[1:].T
        lane, level = round(y / LANE), int(abs(self.speeds - speed).argmin())
        lanes = np.clip(lane + np.array([-1, 0, 1, 0, 0]), 0, self.lanes - 1)
        targets = self.speeds[np.clip(level + np.array([0, 0, 0, 1, -1]), 0, 2)]
        theirs = y + beside
        heading_for = theirs + np.clip(RESPONSE * 2 * (drift + sliding), -LANE, LANE)
        merging = abs(theirs - LANE * self.lanes) < 0.7 * LANE  # on a slip road, and must cut in
        heading_for = np.where(merging, heading_for.clip(max=LANE * (self.lanes - 1)), heading_for)
        along = gap[:, None] + (speed + gaining)[:, None] * TIMES
        along = along - travelled(speed, targets)[:, None]
        across = theirs[:, None] + (heading_for - theirs)[:, None] * SETTLED
        across = across - (y + (LANE * lanes[:, None] - y) * SETTLED)[:, None]
        room = 7 + self.headway * (targets - self.speeds[0])[:, None, None]
        seconds = first_contact((along > -7) & (along < room) & (abs(across) < 2.8))
        seconds[[0, 2]] *= lanes[[0, 2]] != lane  # there is no such lane

        near = np.tile([150.0, 0, 150, 0, 0], (3, 1))  # the first two cars' gaps and speeds; drift
        for row, side in zip(near, (-1, 0, 1), strict=True):
            cars = np.flatnonzero(abs(heading_for - LANE * (lane + side)) < 0.7 * LANE)[:2]
            row[: 2 * len(cars)] = np.column_stack([gap[cars], gaining[cars]]).ravel()
            row[4] = (drift + sliding[cars[:1]]).sum()
        return speed, np.concatenate([seconds, [speed, y], near.ravel()])


def _routes() -> np.ndarray:
    """[12, points] at each `GRAIN`: left, ahead and right from each of the four arms."""
    along = np.arange(-APPROACH, APPROACH, GRAIN)
    ways = [2 + 1j * (11 - along)]
    for radius, side in (13, -1), (9, 1):
        turned = (along / radius).clip(0, np.pi / 2)
        heading = -1j * np.exp(1j * side * turned)
        bend = 2 + 11j + side * radius * (1 - np.exp(1j * side * turned))
        ways.append(bend + heading * (along - radius * turned))
    return np.array([ways[i] * 1j**arm for arm in range(4) for i in (1, 0, 2)], np.complex64)


APPROACH, GRAIN = 100.0, 0.5
ROUTES = _routes()
HEADINGS = np.gradient(ROUTES, axis=1) / GRAIN


def _points(paths: Any, starts: Any, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places = (starts + distances / GRAIN).astype(int).clip(0, ROUTES.shape[1] - 1)
    return ROUTES[paths, places], HEADINGS[paths, places]


class Crossroads:
    """It turns left, across traffic that may take any exit. Manoeuvres: slower, keep on, faster."""

    speeds = np.array([0.0, 4.5, 9.0])
    eagerness = np.array([0, 1, 2])
    size = 3 + 2 + 4 * 4

    def look(self, table: np.ndarray) -> tuple[float, np.ndarray]:
        """Its speed; and the times to collision, its speed and progress, and each arm's cars."""
        rows = table[table[:, 0] > 0]
        place, velocity, facing = (rows[:, 1:7:2] + 1j * rows[:, 2:7:2]).T * [[100], [20], [1]]
        speed = (velocity * facing.conj()).real
        distances = abs(
            ROUTES - place.astype(np.complex64)[:, None, None]
        )  # [cars, routes, points]
        nearest = distances.argmin(axis=2)
        aligned = (HEADINGS[np.arange(12), nearest] * facing[:, None].conj()).real > 0.85
        cars, routes = np.nonzero((distances.min(axis=2) < 1.2) & aligned)
        followers = (routes < 3) & (
            nearest[cars, routes] < nearest[0, 0]
        )  # they keep their distance
        cars, routes = (x[(cars > 0) & ~followers] for x in (cars, routes))
        starts = nearest[cars, routes]

        level = int(abs(self.speeds - speed[0]).argmin())
        targets = self.speeds[np.clip(level + np.array([-1, 0, 1]), 0, 2)]
        # Having slowed or sped up, it goes on doing so a second later.
        later = np.interp(TIMES - 1, TIMES, TIMES - RESPONSE * SETTLED, left=0)
        further = (np.array([0, targets[1], self.speeds[-1]]) - targets)[:, None] * later
        own, heading = _points(0, nearest[0, 0], travelled(speed[0], targets) + further)
        theirs, course = _points(routes[:, None], starts[:, None], speed[cars, None] * TIMES)
        apart = (theirs - own[:, None]) * heading.conj()[:, None]
        turn = course * heading.conj()[:, None]
        cosine, sine = abs(turn.real), abs(turn.imag)
        length, width = 2.5 * cosine + sine, 2.5 * sine + cosine  # half of theirs, in its frame
        seconds = first_contact((abs(apart.real) < 3.7 + length) & (abs(apart.imag) < 1.7 + width))

        near = np.tile([-APPROACH, 0, -APPROACH, 0], (4, 1))  # two cars' progress and speeds
        progress = starts * GRAIN - APPROACH
        for arm, row in enumerate(near):
            coming = np.flatnonzero((routes // 3 == arm) & (progress < 24))
            coming = coming[np.unique(cars[coming], return_index=True)[1]]
            first = coming[np.argsort(-progress[coming])[:2]]
            row[: 2 * len(first)] = np.column_stack([progress[first], speed[cars[first]]]).ravel()
        own_state = [speed[0], nearest[0, 0] * GRAIN - APPROACH]
        return speed[0], np.concatenate([seconds, own_state, near.ravel()])
