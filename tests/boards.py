"""Small games whose answers are known."""

import gymnasium
import numpy as np
from nim import Nim
from pettingzoo import AECEnv, ParallelEnv

import playout
from playout.games import arena
from playout.games.rules.batched import STAY
from playout.games.rules.contract import CHANCE, OVER
from playout.games.search import Leaves, Search
from playout.games.tree import Rule


class Graph(playout.Game):
    """`nodes` is name -> (mover, {action: next name}), or else the first player's score."""

    actions, outcomes, max_moves = 3, 3, 50

    def __init__(self, nodes, odds=None):
        self.nodes, self.odds = nodes, odds

    def start(self):
        return next(iter(self.nodes))

    def mover(self, state):
        return self.nodes[state][0] if isinstance(self.nodes[state], tuple) else OVER

    def legal(self, state):
        return list(self.nodes[state][1])

    def chances(self, state):
        return self.odds

    def play(self, state, action):
        return self.nodes[state][1][action]

    def scores(self, state):
        score = self.nodes[state] if self.mover(state) == OVER else 0
        return [score, -score]

    def observe(self, state, player):
        return np.append(np.array(list(self.nodes)) == state, player == 1)


GAMBLE = {"top": (0, {0: "dice", 1: "safe"}), "dice": (CHANCE, {0: "win", 1: "lose"})}
GAMBLE |= {"safe": 0.25, "win": 2, "lose": -1}


def nim(stones):
    return type("Nim", (Nim,), {"stones": stones})


def searched(
    rules, moves=(), simulations=50, gumbel=False, guess=0.0, best=np.inf, rng=None, gamma=1
):
    """With a network that knows nothing but always says `guess`."""

    def expand(states, actions):
        after = rules.step(states, actions)
        values = np.full(len(actions), guess)
        return Leaves.of(after, gamma, 0.0 * after.legal, values)

    *_, (boards, _) = rules.follow(moves)
    rule = Rule(gumbel, simulations, 1.25, 2.0, best)
    return Search(expand(boards.state, np.array([STAY])), expand, rule, rng)


def rules_of(game):
    return arena.resolve(game).rules


class Endless(playout.Game):
    """Each move pays the first player 1, for ever."""

    actions, max_moves = 1, 2
    start, mover = (lambda _: 0), (lambda _, state: state % 2)
    legal, play = (lambda _, state: [0]), (lambda _, state, action: state + 1)
    scores = lambda _, state: [state, -state]  # noqa: E731
    observe = lambda _, state, player: [state % 2 == 0, player == 0]  # noqa: E731


class Tosses(playout.Game):
    """Chance deals the first player 0 or 4, and a 4 may end the game. Then they take 1, or toss
    `coins` that pay 2 between them for heads. The second player's only move pays them 1 more."""

    actions, outcomes, coins, sudden = 2, 2, 1, False

    def start(self):
        return "deal", 0, self.coins

    def mover(self, state):
        return {"deal": CHANCE, "choose": 0, "toss": CHANCE, "reply": 1, "over": OVER}[state[0]]

    def legal(self, state):
        return [0, 1] if state[0] == "choose" else [0]

    def chances(self, state):
        return [0.25, 0.75]

    def play(self, state, action):
        stage, score, left = state
        if stage == "deal":
            return "over" if self.sudden and action else "choose", 4 * action, left
        if stage == "choose":
            return ("toss", score, left) if action else ("reply", score + 1, left)
        if stage == "toss":
            return "toss" if left > 1 else "reply", score + 2 * action / self.coins, left - 1
        return "over", score + 1, left

    def scores(self, state):
        return [state[1], -state[1]]

    def observe(self, state, player):
        return np.array([state[0] == stage for stage in ("choose", "toss", "reply")] + [player])


class Hands(ParallelEnv):
    """Rock, paper, scissors, where a win with rock pays double. It is played 1/4, 1/2, 1/4."""

    metadata, render_mode, possible_agents = {"name": "hands"}, None, ["left", "right"]
    PAYS = np.array([[0, -1, 2], [1, 0, -1], [-2, 1, 0]])

    def observation_space(self, agent):
        return gymnasium.spaces.Discrete(1)

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(3, start=1)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        pay, both = self.PAYS[actions["left"] - 1, actions["right"] - 1], self.possible_agents
        self.agents = []
        flags = (dict.fromkeys(both, value) for value in (0, True, False))
        return next(flags), {"left": pay, "right": -pay}, *flags, {agent: {} for agent in both}


class Relay(AECEnv):
    """Two agents take turns for ever, until a time limit. Action 2 pays the mover 1, and action 0
    would pay 100 but is masked. At gamma 0.5, a turn is worth 2."""

    metadata, possible_agents = {"name": "relay"}, ["a", "b"]

    def observation_space(self, agent):
        parts = {"observation": gymnasium.spaces.Box(0, 1, (1,))}
        return gymnasium.spaces.Dict(parts | {"action_mask": gymnasium.spaces.MultiBinary(3)})

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(3)

    def observe(self, agent):
        return {"observation": np.ones(1, "f"), "action_mask": np.array([0, 1, 1], np.int8)}

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.turns = ["a", "b"], "a", 0
        self.terminations, self.truncations = ({"a": False, "b": False} for _ in range(2))
        self.rewards, self.infos = {"a": 0, "b": 0}, {"a": {}, "b": {}}

    def step(self, action):
        self.rewards = {"a": 0, "b": 0, self.agent_selection: [100, 0, 1][action]}
        self.turns += 1
        self.agent_selection = self.agents[self.turns % 2]
        self.truncations = dict.fromkeys(self.agents, self.turns == 4)
