import json

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

from playout import PlayoutError
from playout.envs.actions import Actions
from playout.envs.spaces import Spaces

LOPSIDED = spaces.Box(np.float32([2, -1]), np.float32([6, 0]))
ALL = [
    LOPSIDED,
    spaces.Box(-np.inf, np.inf, (2, 2)),
    spaces.Box(0, np.inf, (), np.float64),
    spaces.Box(0, 255, (2,), np.uint8),
    spaces.Box(-3, 7, (1,), np.int64),
    spaces.Box(np.finfo("f").min, np.finfo("f").max, (1,)),
    spaces.Discrete(3, start=5),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [2, 0]]),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
    spaces.Dict(z=LOPSIDED, a=spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)])),
]


@pytest.mark.parametrize("space", ALL, ids=str)
def test_any_raw_action_lands_inside_its_space(space):
    actions, rng = Actions(space), np.random.default_rng(0)
    choices = rng.integers(actions.counts or 1, size=(50, len(actions.counts)))
    raw = np.hstack([choices, 3 * rng.normal(size=(50, actions.controls))]).astype(np.float32)
    assert all(space.contains(action) for action in actions.decode_each(raw))


@pytest.mark.parametrize("space", ALL, ids=str)
def test_a_space_survives_json(space):
    text = json.dumps(Spaces(space, space).to_json(), allow_nan=False)
    again = Spaces.from_json(json.loads(text))
    assert again.observation_space == again.action_space == space


@pytest.mark.parametrize("xp", [np, jnp])
def test_controls_are_centred_on_their_box(xp):
    raw = xp.asarray([[0, 0], [-1, 1], [9, -9]], dtype="float32")
    assert Actions(LOPSIDED).decode(raw).tolist() == [[4, -0.5], [2, 0], [6, -1]]


def test_masks_come_flat_or_one_for_each_choice():
    actions = Actions(spaces.MultiDiscrete([2, 3]))
    for mask in ([1, 0, 0, 1, 1], (np.int8([1, 0]), np.int8([0, 1, 1]))):
        assert actions.flat_mask(mask).tolist() == [True, False, False, True, True]
    with pytest.raises(PlayoutError, match=r"shape \(2,\).* 5 discrete options"):
        actions.flat_mask([1, 1])


@pytest.mark.parametrize(
    ("space", "message"),
    [(spaces.Text(5), "not supported"), (spaces.Discrete(10**9), "1,000,000,000 numbers")],
)
def test_an_unusable_space_is_refused(space, message):
    with pytest.raises(PlayoutError, match=message):
        Spaces(space, LOPSIDED)


def test_other_action_bounds_do_not_match_but_other_observation_bounds_do():
    wider = spaces.Box(-9, 9, (2,))
    Spaces(LOPSIDED, LOPSIDED).require_match(Spaces(wider, LOPSIDED))
    with pytest.raises(PlayoutError, match="trained for the action space"):
        Spaces(LOPSIDED, LOPSIDED).require_match(Spaces(LOPSIDED, wider))
