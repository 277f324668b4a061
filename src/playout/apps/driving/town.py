"""A port of highway-env's junction, with cars on rails. EnvPool's has only one scene to learn from.

Cars follow the intelligent driver model, and brake for a car with priority that they would meet.
"""

from typing import Any

import numba
import numpy as np

from playout.apps.driving.scenes import (
    APPROACH,
    GRAIN,
    HEADINGS,
    RESPONSE,
    ROUTES,
    Crossroads,
)

CAR = np.dtype([("route", "i8"), *((x, "f8") for x in ("along", "speed", "wanted", "wrecked"))])
TICKS, SECONDS, LIMIT = 8, 13, 10.0  # in a second; of an episode; metres a second
CROSSING = np.array([20.42, 22.0, 14.14])  # metres through the junction: left, ahead, right
EXIT = 25.0  # metres beyond it, at which a car has arrived


class Town:
    """The first car is the agent's."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng()

    def reset(self, seed: int | None) -> Any:
        rng = self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.cars, self.time = np.zeros(0, CAR), 0
        for along in np.linspace(-95, -24, 9):
            self._spawn(0.6, rng.integers(12), along + rng.normal(), rng.normal(8))
        _drive(self.cars, 3 * TICKS, -1)
        self._spawn(1, 3 * rng.integers(4) + 1, -35, 8)
        own = np.array([(0, rng.normal(-35, 5), LIMIT, Crossroads.speeds[-1], 0)], CAR)
        clear = abs(_poses(self.cars)[0] - _poses(own)[0]) >= 20
        self.cars = np.append(own, self.cars[clear])
        return self._table(), {}

    def step(self, action: int) -> Any:
        rng, speeds, own = self.rng, Crossroads.speeds, self.cars[0]
        if action != 1:
            own["wanted"] = speeds[np.clip(abs(speeds - own["speed"]).argmin() + action - 1, 0, 2)]
        _drive(self.cars, TICKS, 0)
        table, crashed, self.time = self._table(), bool(own["wrecked"]), self.time + 1
        arrived = own["along"] >= CROSSING[0] + EXIT
        self.cars = self.cars[self.cars["along"] < 60]
        self._spawn(0.6, rng.integers(12), rng.normal(-95), rng.normal(8))
        return table, 0.0, crashed or arrived, self.time >= SECONDS, {"crashed": crashed}

    def close(self) -> None:
        pass

    def _spawn(self, chance: float, route: Any, along: float, speed: float) -> None:
        car = np.array([(route, along, speed, speed, 0)], CAR)
        if self.rng.random() < chance and (abs(_poses(self.cars)[0] - _poses(car)[0]) >= 15).all():
            self.cars = np.append(self.cars, car)

    def _table(self) -> np.ndarray:
        place, heading = _poses(self.cars)
        columns = place / 100, heading * self.cars["speed"] / 20, heading
        return np.column_stack([np.ones(len(place)), np.column_stack(columns).view(float)])


@numba.njit(cache=True)
def _pose(car: Any, further: float) -> tuple[complex, complex]:
    place = min(max(car.along + further + APPROACH, 0) / GRAIN, ROUTES.shape[1] - 1)
    heading = HEADINGS[car.route, int(place)]
    return ROUTES[car.route, int(place)] + heading * GRAIN * (place % 1), heading


@numba.njit(cache=True)
def _poses(cars: Any) -> Any:
    poses = np.empty((2, len(cars)), np.complex128)
    for i, car in enumerate(cars):
        poses[0, i], poses[1, i] = _pose(car, 0.0)
    return poses


@numba.njit(cache=True)
def _meet(one: Any, other: Any, seconds: float, length: float, width: float) -> bool:
    """Whether two boxes with these half sides would overlap then."""
    (here, facing), (there, course) = (
        _pose(one, one.speed * seconds),
        _pose(other, other.speed * seconds),
    )
    turn = course * facing.conjugate()
    cosine, sine = abs(turn.real), abs(turn.imag)
    for axis in facing, course:
        apart = (there - here) * axis.conjugate()
        if abs(apart.real) > length * (1 + cosine) + width * sine:
            return False
        if abs(apart.imag) > width * (1 + cosine) + length * sine:
            return False
    return abs(there - here) <= 5


@numba.njit(cache=True)
def _priority(car: Any) -> int:
    arm, way = divmod(car.route, 3)
    if car.along >= CROSSING[way]:
        return 1 + 2 * ((arm + way) % 2)
    return 1 + 2 * (arm % 2) - (way == 0 and car.along >= 0)


@numba.njit(cache=True)
def _yields(car: Any, other: Any) -> bool:
    if _priority(car) != _priority(other):
        return _priority(car) < _priority(other)
    (here, facing), (there, course) = _pose(car, 0.0), _pose(other, 0.0)
    return ((there - here) * (facing + course).conjugate()).real > 0


@numba.njit(cache=True)
def _following(car: Any, poses: Any, cars: Any) -> float:
    """Its acceleration. It heeds only what is on its own stretch of the road."""
    end = 0.0 if car.along < 0 else CROSSING[car.route % 3]
    free = 1 - (car.speed / max(car.wanted, 0.01)) ** 4
    for gap in np.arange(1.0, min(end + 5 - car.along, 50) if car.along < end else 50):
        place, facing = _pose(car, gap)
        for i, other in enumerate(cars):
            apart = (poses[0, i] - place) * facing.conjugate()
            if abs(apart.real) <= 0.6 and abs(apart.imag) < 3:
                closing = car.speed - other.speed * (poses[1, i] * facing.conjugate()).real
                return 6 * (free - ((7 + car.speed * (1.5 + closing / 8.5)) / gap) ** 2)
    return 6 * free


@numba.njit(cache=True)
def _drive(cars: Any, ticks: int, agent: int) -> None:
    for tick in range(ticks):
        poses = _poses(cars)
        for i, car in enumerate(cars):
            ruling = i != agent and tick % (TICKS // 2) == 0
            if ruling and not car.wanted:
                car.wanted = LIMIT
            for j, other in enumerate(cars):
                if i != j and _meet(car, other, 0.0, 2.5, 1.0):
                    car.wrecked = 1
                for seconds in np.arange(0.25, 3 * (ruling and i != j), 0.25):
                    if _meet(car, other, seconds, 3.75, 0.9) and _yields(car, other):
                        car.wanted = 0
            if car.wrecked:
                push = -car.speed
            elif i == agent:
                push = (car.wanted - car.speed) / RESPONSE
            else:
                push = max(_following(car, poses, cars), -6)
            car.along += car.speed / TICKS
            car.speed = max(car.speed + push / TICKS, 0)
