"""The benchmark's MDPs, each as a sparse (S*A, S) matrix, (S, A) rewards and a discount."""

import numpy as np
from scipy import sparse


def _problem(successors, chances, rewards, gamma):
    """`successors` and `chances` are (S, A, outcomes)."""
    states, _, outcomes = successors.shape
    first = np.arange(0, successors.size + 1, outcomes, dtype=np.int32)
    entries = np.broadcast_to(chances, successors.shape).flatten(), successors.ravel(), first
    matrix = sparse.csr_matrix(entries, shape=(rewards.size, states))
    matrix.sum_duplicates()
    return matrix, rewards, gamma


def random(seed, states=1_000_000):
    rng = np.random.default_rng(seed)
    chances = rng.random((states, 4, 5))
    chances /= chances.sum(axis=2, keepdims=True)
    successors = rng.integers(states, size=chances.shape, dtype=np.int32)
    return _problem(successors, chances, rng.random((states, 4)), 0.99)


def grid(seed, side=300):
    """Each move costs 1 and slips sideways a fifth of the time. The goal is in a corner."""
    moves, cells = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)]), np.argwhere(np.ones((side, side)))
    tried = (np.arange(4)[:, None] + [0, 1, -1]) % 4
    successors = (cells[:, None, None] + moves[tried]).clip(0, side - 1) @ [side, 1]
    goal, rewards = [side * side - 1, 0, side - 1][seed % 3], np.full((side * side, 4), -1.0)
    successors[goal], rewards[goal] = goal, 0
    return _problem(successors, [0.8, 0.1, 0.1], rewards, 0.999)


def queue(seed, room=50_000):
    """Choose one of five service rates; waiting and speed both cost."""
    arrive, serve = 0.3 + 0.02 * seed, np.linspace(0.1, 0.55, 5)
    waiting = np.arange(room)[:, None]
    successors = (waiting[..., None] + np.zeros((5, 1), int) + [1, -1, 0]).clip(0, room - 1)
    chances = np.column_stack([np.full(5, arrive), serve, 1 - arrive - serve])
    return _problem(successors, chances, -0.1 * np.log1p(waiting) - serve**2, 0.999)


def tandem(seed, room=200):
    """Two queues in a row share one server, which works on either or on both by halves."""
    arrive, split = 0.25 + 0.01 * seed, np.array([0, 0.5, 1])
    first, second = np.argwhere(np.ones((room, room))).T
    passes = (first > 0) & (second < room - 1)
    after = [
        np.minimum(first + 1, room - 1) * room + second,
        (first - passes) * room + second + passes,
        first * room + np.maximum(second - 1, 0),
    ]
    chances = np.column_stack(
        [np.full(3, arrive), (1 - arrive) * split, (1 - arrive) * (1 - split)]
    )
    rewards = -(first + 2.0 * second)[:, None] / room - 0.01 * (split != 0.5)
    return _problem(np.stack(after, axis=1)[:, None].repeat(3, axis=1), chances, rewards, 0.995)


def inventory(seed, room=2000, orders=60):
    """Order up to 59 lots of five against random demand, with a fixed cost for each order."""
    demand = np.arange(40)
    chances = np.exp(-np.square(demand - 18 - seed) / 80)
    chances /= chances.sum()
    ordered = 5 * np.arange(orders)
    held = np.minimum(np.arange(room)[:, None] + ordered, room - 1)[..., None]
    left = np.maximum(held - demand, 0)
    rewards = (3.0 * (held - left) - 0.02 * left) @ chances - ordered - 40 * (ordered > 0)
    return _problem(left, chances, rewards, 0.99)


MDPS = {problem.__name__: problem for problem in (random, grid, queue, tandem, inventory)}
