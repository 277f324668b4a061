import functools
import importlib.util
import json
import subprocess
import sys

import numpy as np
import pytest
from toys import cli_json

import playout
from playout.envs import applications, sources
from playout.errors import PlayoutError


def played(env, controller, seed=0, steps=10**6):
    """What it saw, and the last step's info."""
    seen, over = [env.reset(seed=seed)[0]], False
    while not over and len(seen) <= steps:
        observation, _, ended, cut, info = env.step(controller(seen[-1]))
        seen.append(observation)
        over = ended or cut
    return np.array(seen), info


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    for name, (_, extra) in applications.NAMES.items():
        if extra:
            with pytest.raises(PlayoutError, match=rf'pip install ".\[{extra}\]"'):
                sources.resolve(name)


def test_the_tracker_finishes_its_laps():
    """In processes of their own, since crazyflow must come before SciPy."""
    cli_json("train", "ppo", "DroneRace", "--steps", 512, "--out", "a")
    score = cli_json("eval", "a", "--against", "baseline", "--episodes", 16, "--randomise")
    assert (score["measures"]["finished"], score["baseline"]["measures"]["finished"]) == (0, 1)
    assert 3 < score["baseline"]["measures"]["lap_seconds"] < 8


FLIGHT = """
import crazyflow, jax, json, numpy as np
from playout.apps import drone

sim = crazyflow.Sim(drone=drone.DRONE, control="attitude", freq=500, attitude_freq=500)
env = drone.DroneRace()
state, step = env.reset(jax.random.key(0), env.params).state, jax.jit(env.step)
start = dict(pos=state.body.place[None, None], rotor_vel=state.body.rotors[None, None])
sim.data = sim.data.replace(states=sim.data.states.replace(**start))
for _ in range(25):
    state = step(None, state, np.array([0.2, -0.3, 0], "f"), env.params).state
    sim.attitude_control(np.array([[[0.2, -0.3, 0, (drone.LEAST + drone.MOST) / 2]]]))
    sim.step(10)
print(json.dumps([state.body.velocity.tolist(), sim.data.states.vel[0, 0].tolist()]))
"""


def test_the_drone_flies_as_in_crazyflows_own_simulator():
    printed = subprocess.check_output([sys.executable, "-c", FLIGHT], text=True)
    ours, theirs = json.loads(printed.splitlines()[-1])
    assert ours == pytest.approx(theirs, abs=0.01) and np.linalg.norm(ours) > 0.5


def test_the_hall_is_held_and_a_week_repeats_from_its_seed():
    from playout.apps.cooling import DataCentre, Thermostat

    env = DataCentre()
    assert not set(env.weathers) & set(DataCentre.rehearsal().weathers)
    played(env, Thermostat(), steps=3)  # a week that is given up
    (seen, info), (again, _) = (played(env, Thermostat((14, 25))) for _ in range(2))
    assert len(seen) == 673 and (seen == again).all()
    assert np.median(seen[:, 2]) == pytest.approx(25, abs=0.1) and info["hours_out"] == 0
    assert 0.01 < info["cooling_kwh"] / (seen[:, -1].mean() * 200 * 168) < 0.5
    assert played(env, Thermostat((22, 26.5)))[1]["hours_out"] > 10
    env.close()


def test_the_linearised_plasma_is_unstable_and_follows_the_full_solver():
    from playout.apps import tokamak

    plant, plasma = tokamak.machine.linear(), tokamak.machine.plasma()
    assert abs(np.linalg.eigvals(plant.transition)).max() > 1.02
    volts, currents = np.array([5, 20, -10, 10, 0, -20, 10.0]), 0 * plant.drift
    for step in range(1, 6):
        errors, _ = plasma.step(volts, 0.01 * step)
        currents = plant.transition @ currents + plant.by_volts @ volts + plant.drift
        currents += 0.01 * plant.by_beta
    predicted = plant.errors @ currents + 0.05 * plant.errors_by_beta
    assert np.linalg.norm(errors - predicted) < 0.2 * np.linalg.norm(errors)

    run = playout.train("ppo", "Tokamak", steps=64, quiet=True)
    score = playout.evaluate(run, tokamak.Linearised, 20, against="baseline")
    assert score.baseline.measures["success"] == 1 and score.measures["success"] < 0.5


@pytest.mark.parametrize("name", ["Quadruped", "Humanoid"])
def test_a_robot_feels_its_parameters(name):
    env = applications.maker(name, training=False)()
    still = functools.partial(played, env, lambda _: np.zeros(12), steps=12)
    usual = still()[0]
    assert (still()[0] == usual).all()
    for parameter in "mass", "friction", "strength":
        setattr(env, parameter, 0.3)
        assert abs(still()[0] - usual).max() > 0.05
        delattr(env, parameter)


def test_the_quadruped_trots_at_its_commanded_speed():
    from playout.apps.locomotion import Quadruped, Trot

    ends = [played(Quadruped(), Trot(), seed)[1] for seed in range(12)]
    assert sum(end["success"] for end in ends) >= 7
    assert np.median([end["speed_error"] for end in ends]) < 0.25  # standing still gives 0.5


def test_mjx_moves_as_mujoco_does():
    import jax

    from playout.apps.locomotion import Quadruped
    from playout.apps.locomotion.compiled import CompiledWalker
    from playout.apps.locomotion.walking import Params

    host, twin = Quadruped(0), CompiledWalker(Quadruped.robot, 0)
    host.mass, host.strength, action = 1.3, 0.8, np.linspace(-0.5, 0.5, 12, dtype="f")
    host.reset(seed=0)
    kept = jax.jit(twin.reset)(jax.random.key(0), twin.params).state[0]
    state, step = (
        (kept | {"qpos": host.physics.qpos.astype("f")}, host.progress),
        jax.jit(twin.step),
    )
    for _ in range(10):
        state, seen, *_ = step(None, jax.tree.map(np.asarray, state), action, Params(1.3, 0.7, 0.8))
        expected = host.step(action)[0]
    assert np.asarray(seen[12:24]) == pytest.approx(expected[12:24], abs=0.05)


def test_time_to_collision():
    from playout.apps.driving.scenes import HORIZON, Motorway

    cars = [[0, 0, 25, 0], [27, 0, -5, 0], [0, 4, 0, 0]]  # its own; one ahead, and one beside it
    table = np.column_stack([np.ones(3), np.divide(cars, [200, 12, 80, 80])])
    left, on, right, faster, slower = Motorway(3).look(table)[1][:5]
    assert (left, on, right, faster, slower) == pytest.approx(
        (0, 4.1, 0.25, 2.4, HORIZON + 1), abs=0.2
    )


@pytest.mark.parametrize("name", ["Highway", "Merge", "Junction"])
def test_the_driver_is_safe_on_the_port_and_drives_the_original(name):
    road = applications.maker(name, training=False)
    port = road.rehearsal()
    driven, reckless = (
        np.mean([played(port, controller, seed)[1]["crashed"] for seed in range(40)])
        for controller in (road.baseline(), lambda _: road.scene.eagerness.argmax())
    )
    assert driven <= 0.1 and driven < reckless
    seen, info = played(road(), road.baseline(), steps=5)
    assert len(seen) == 6 and not info["crashed"]


def test_a_copied_driver_goes_on_behind_the_filter_and_is_judged_on_the_original():
    expert = "playout.apps.driving:merge_driver"
    copy = playout.train("dagger", "Merge", expert=expert, steps=2000, quiet=True)
    run = playout.train("ppo", "Merge", init=copy, steps=256, quiet=True)
    score = playout.evaluate(
        playout.resume(run, steps=512, quiet=True), None, 2, against="baseline"
    )
    assert score.measures["crashed"] == 0 and "interventions" in score.measures
    assert score.measures["speed"] == pytest.approx(score.baseline.measures["speed"], abs=3)
