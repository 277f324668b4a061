"""The settings of the methods for games. The game and the hardware may change their defaults."""

from dataclasses import dataclass
from typing import Any, ClassVar

from playout.envs.rig import Rig
from playout.runs.settings import changed, setting


@dataclass(frozen=True)
class Shape:
    channels: int = setting(0, "of the convolutions over a board; 0 for none", low=0, high=1024)
    blocks: int = setting(0, "residual blocks of convolutions, after the first", low=0, high=64)
    width: int = setting(128, "of the dense layers", low=1, high=8192)
    depth: int = setting(1, "residual blocks of dense layers, after the first", low=0, high=64)


@dataclass(frozen=True)
class Learning(Shape):
    learning_rate: float = setting(3e-3, "at first; it falls to zero", positive=True)
    weight_decay: float = setting(0.01, "AdamW's", low=0)
    batch_size: int = setting(512, "positions in a gradient step", low=1, high=2**20)
    init: Any = setting(None, "a run whose network to start from")


@dataclass(frozen=True)
class Clone(Learning):
    demonstrations: Any = setting(None, "recorded games: move lists, PGN or SGF")
    simulations: int = setting(32, "a move, when it is scored", low=0, high=10**6)
    gamma: ClassVar = 1.0  # it learns undiscounted results
    search: ClassVar = "gumbel"


@dataclass(frozen=True)
class SelfPlay(Learning):
    num_envs: int = setting(512, "games played side by side", low=1, high=2**20)
    rollout_steps: int = setting(8, "moves in each of them, in a round", low=1, high=10**4)
    reuse: float = setting(6.0, "how often a position is learned from", positive=True, high=1000)
    gamma: float = setting(1.0, "the discount on each move", low=0, high=1)
    td_lambda: float = setting(0.8, "1 trusts results, 0 its own estimates", low=0, high=1)


@dataclass(frozen=True)
class Replayed(SelfPlay):
    buffer_size: int = setting(1_000_000, "the most positions kept", low=1)


@dataclass(frozen=True)
class AlphaZero(Replayed):
    simulations: int = setting(24, "a move, in self-play", low=1, high=10**6)
    search: str = setting("gumbel", "puct needs more simulations", choices=("gumbel", "puct"))
    opening: int = setting(0, "a game starts with up to this many random moves", low=0)
    symmetries: bool = setting(True, "learn from turned and mirrored positions too")


@dataclass(frozen=True)
class MuZero(AlphaZero, Rig):
    simulations: int = changed(AlphaZero, "simulations", 16)
    gamma: float = changed(SelfPlay, "gamma", 0.997)
    batch_size: int = changed(Learning, "batch_size", 256)
    reuse: float = changed(SelfPlay, "reuse", 2.0)
    unroll: int = setting(5, "moves that the model is trained to look ahead", low=1, high=64)


@dataclass(frozen=True)
class TDGammon(Replayed):
    depth: int = changed(Shape, "depth", 0)
    num_envs: int = changed(SelfPlay, "num_envs", 128)
    rollout_steps: int = changed(SelfPlay, "rollout_steps", 16)
    batch_size: int = changed(Learning, "batch_size", 256)
    buffer_size: int = changed(Replayed, "buffer_size", 100_000)
    td_lambda: float = changed(SelfPlay, "td_lambda", 0.7)
    epsilon: float = setting(0.0, "the share of random moves; dice need none", low=0, high=1)
    simulations: int = setting(0, "moves that it looks beyond, when scored", low=0, high=10**6)


@dataclass(frozen=True)
class League(SelfPlay):
    width: int = changed(Shape, "width", 64)
    learning_rate: float = changed(Learning, "learning_rate", 2e-3)
    weight_decay: float = changed(Learning, "weight_decay", 0.0)
    num_envs: int = changed(SelfPlay, "num_envs", 2048)
    batch_size: int = changed(Learning, "batch_size", 2048)
    reuse: float = changed(SelfPlay, "reuse", 1.0)
    td_lambda: float = changed(SelfPlay, "td_lambda", 0.5)
    clip_range: float = setting(0.2, "how far a round may move a probability", positive=True)
    exploration: float = setting(0.025, "the pull towards uniform play, at first", positive=True)
    final_exploration: float = setting(0.002, "reached by equal ratios", positive=True)
    entropy_weight: float = setting(0.015, "the bonus that damps its circling", low=0)
    kl_weight: float = setting(0.2, "the pull towards the reference", low=0)
    reference_rate: float = setting(0.03, "how fast it follows, at first", positive=True, high=1)
    pool_size: int = setting(8, "past selves and retired exploiters kept", low=1, high=256)
    pool_share: float = setting(0.125, "of the games are against the pool", low=0, high=0.45)
    exploiter_share: float = setting(0.125, "of the games are the exploiter's", low=0, high=0.45)


@dataclass(frozen=True)
class Matchplay:
    """How a game's run is scored."""

    against: Any = setting(
        None, "baseline or file.py:Name; in a game, random, mcts, start, a run or an engine"
    )
    simulations: int | None = setting(None, "a move; 0 is the bare network", low=0, high=10**6)
    opening: int | None = setting(None, "random moves that each pair of games shares", low=0)
    move_seconds: float | None = setting(None, "for a UCI or USI engine (0.05)", positive=True)
