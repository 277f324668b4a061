"""A small tokamak of our own design in FreeGSNKE, with an elongated and so unstable plasma."""

import contextlib
import copy
import functools
from typing import Any, NamedTuple

import numpy as np
from freegsnke import GSstaticsolver, build_machine, equilibrium_update, inverse, jtor_update
from freegsnke.nonlinear_solve import nl_solver
from scipy.interpolate import RectBivariateSpline

SECONDS = 1e-3  # a step
AMPS, BETA = 300e3, 0.5  # the plasma's current, and its poloidal beta
MAJOR, MINOR, ELONGATION = 0.95, 0.31, 1.45  # metres
COILS = [(r, sign * z) for r, z in ((0.7, 0.85), (1.3, 0.75), (1.6, 0.3)) for sign in (1, -1)]
RAYS = np.radians([0, 60, 120, 240, 300])  # along which the boundary is watched
COPPER, STEEL = 1.7e-8, 7e-7  # ohm metres


class Linear(NamedTuple):
    """In departures from the equilibrium, of the coils' currents, the vessel's and the plasma's."""

    transition: np.ndarray  # [currents, currents]
    by_volts: np.ndarray  # [currents, coils]
    by_beta: np.ndarray  # [currents], for its change in a step
    drift: np.ndarray  # [currents]
    errors: np.ndarray  # [errors, currents]
    errors_by_beta: np.ndarray  # [errors]


class Plasma:
    """The full solver. Errors are in mm for R, Z and each ray, then in kA for the current."""

    def __init__(self) -> None:
        with _quietly():
            equilibrium, profiles, static = _equilibrium()
            self.gauge = Gauge(equilibrium)
            self.solver = nl_solver(
                profiles, equilibrium, static, full_timestep=SECONDS,
                max_internal_timestep=SECONDS, plasma_resistivity=2e-8, mode_selection="timescale",
                fix_n_vessel_modes=14, plasma_descriptor_function=self.gauge,
            )  # fmt: skip
        self.coils, self.at_rest = len(COILS) + 1, self.solver.currents_vec.copy()
        self.holding = (equilibrium.tokamak.coil_resist * equilibrium.tokamak.current_vec)[
            : self.coils
        ]  # volts

    def step(self, volts: np.ndarray, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """Errors and the coils' currents. Both arguments are departures."""
        with _quietly():
            self.solver.nlstepper(self.holding + volts, profiles_parameters={"betap": BETA + beta})
        currents = self.solver.currents_vec - self.at_rest
        return np.append(self.gauge(self.solver.eq1), currents[-1]), currents[: self.coils]

    def linearised(self) -> Linear:
        solver, rest, none = self.solver, self.at_rest, np.zeros(self.coils)
        stepped, steady = solver.linearised_sol.stepper, np.zeros(3)
        return Linear(
            np.transpose([stepped(x, none, steady) for x in np.eye(len(rest))]),
            np.transpose([stepped(0 * rest, x, steady) for x in np.eye(self.coils)]),
            stepped(0 * rest, none, np.array([0, 0, 1 / SECONDS])),
            stepped(rest, self.holding, steady) - rest,
            np.vstack([solver.dvdId, np.eye(len(rest))[-1]]),
            np.append(solver.dvdtheta[:, 2], 0),
        )


class Gauge:
    """Millimetres from where they began: the current's centre, and the boundary along each ray."""

    def __init__(self, equilibrium: Any) -> None:
        self.zero = self._places(equilibrium)

    def __call__(self, equilibrium: Any) -> np.ndarray:
        return 1e3 * (self._places(equilibrium) - self.zero)

    def _places(self, eq: Any) -> np.ndarray:
        density, flux = eq._profiles.jtor, RectBivariateSpline(eq.R[:, 0], eq.Z[0], eq.psi())
        centre = [np.average(x, weights=density) for x in (eq.R, eq.Z)]
        across, up = np.cos(RAYS), ELONGATION * np.sin(RAYS)
        reach = np.full(len(RAYS), MINOR)
        for _ in range(5):  # Newton's method
            at = MAJOR + reach * across, reach * up
            slope = flux.ev(*at, dx=1) * across + flux.ev(*at, dy=1) * up
            reach -= (flux.ev(*at) - eq.psi_bndry) / slope
        return np.array([*centre, *reach * np.hypot(across, up)])


@functools.cache
def _original() -> Plasma:
    return Plasma()


def plasma() -> Plasma:
    return copy.deepcopy(_original())


@functools.cache
def linear() -> Linear:
    return _original().linearised()


def _equilibrium() -> tuple[Any, Any, Any]:
    def coil(r: Any, z: Any) -> dict[str, Any]:
        turns = dict(R=list(np.ravel(r)), Z=list(np.ravel(z)), dR=0.02, dZ=0.02)
        return turns | dict(resistivity=COPPER, polarity=1, multiplier=1)

    def outline(half_width: float, half_height: float, count: int) -> list[dict[str, float]]:
        angles = (np.arange(count) + 0.5) * 2 * np.pi / count
        r, z = (np.sign(x) * abs(x) ** 0.8 for x in (np.cos(angles), np.sin(angles)))
        return [dict(R=1 + half_width * a, Z=half_height * b) for a, b in zip(r, z, strict=True)]

    grid = np.linspace(-0.025, 0.025, 3)
    coils = {"solenoid": coil(np.full(40, 0.35), np.linspace(-1, 1, 40))}
    coils |= {f"PF{i}": coil(*np.meshgrid(r + grid, z + grid)) for i, (r, z) in enumerate(COILS)}
    vessel = [x | dict(dR=0.04, dZ=0.04, resistivity=STEEL) for x in outline(0.44, 0.66, 40)]
    limiter = outline(0.36, 0.58, 80)
    tokamak = build_machine.tokamak(coils, vessel, limiter, limiter)
    equilibrium = equilibrium_update.Equilibrium(
        tokamak=tokamak, Rmin=0.45, Rmax=1.55, Zmin=-1, Zmax=1, nx=33, ny=65
    )
    profiles = jtor_update.ConstrainBetapIp(
        equilibrium, betap=BETA, Ip=AMPS, fvac=1.5, alpha_m=1.5, alpha_n=1.5
    )
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    shape = MAJOR + MINOR * np.cos(angles), MINOR * ELONGATION * np.sin(angles)
    tokamak["solenoid"].control = False
    static = GSstaticsolver.NKGSsolver(equilibrium)
    wanted = inverse.Inverse_optimizer(isoflux_set=np.array([shape]))
    static.solve(equilibrium, profiles, wanted, l2_reg=1e-14, force_up_down_symmetric=True)
    return equilibrium, profiles, static


def _quietly() -> Any:
    """FreeGSNKE prints as it goes."""
    return contextlib.redirect_stdout(None)
