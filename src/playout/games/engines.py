"""Outside engines as contestants. They are judges, and none is needed for anything else."""

import contextlib
import importlib
import queue
import shlex
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from playout.errors import PlayoutError, require_extra
from playout.games.match import RESIGN, Contestant
from playout.games.rules.batched import Rules

PATIENCE = 60.0  # seconds for an answer, beyond those that the engine was given
# Games are scored as the board stands. Without these, GNU Go would leave our dead stones alive.
GNU_GO = ["--mode", "gtp", "--chinese-rules", "--capture-all-dead"]
# How each is named -> the game that it plays.
GAMES = {
    "gtp": "go-9x9", "uci": "chess", "usi": "shogi", "gnubg": "backgammon", "pubeval": "backgammon",
    "bitbully": "connect-four",
}  # fmt: skip

Mover = Callable[[Any, list[int], np.random.Generator], int]  # (state, moves so far, generator)


@contextlib.contextmanager
def opened(name: str, game: str, rules: Any, seconds: float) -> Iterator[Contestant]:
    kind, _, command = name.partition(":")
    if game != GAMES[kind]:
        raise PlayoutError(f"{kind} plays {GAMES[kind]}, not {game}.")
    with contextlib.ExitStack() as stack:
        if kind in ("gtp", "uci", "usi"):
            process = stack.enter_context(contextlib.closing(Process(kind, command, seconds)))
            move = _gtp(process, rules) if kind == "gtp" else _uci(process, rules, kind, seconds)
        else:
            move = _bitbully() if kind == "bitbully" else _gnubg(rules.game, kind)

        def choose(tables: Any, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            return np.array([move(tables.now.state[i], tables.history(i), rng) for i in rows])

        yield choose


class Process:
    """A program that speaks in lines. It is run without a shell."""

    def __init__(self, kind: str, command: str, seconds: float) -> None:
        self.command, self.patience = command, PATIENCE + seconds
        try:
            program, *words = shlex.split(command) or [""]
            self.options = [w for w in words if kind != "gtp" and "=" in w and w[0].isalpha()]
            words = [word for word in words if word not in self.options]
            self.process = subprocess.Popen(
                [Path(program).expanduser() if program.startswith("~") else program, *words]
                + GNU_GO * (Path(program).stem == "gnugo"),
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
                text=True, errors="replace",
            )  # fmt: skip
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise PlayoutError(
                f"Cannot start the engine {command!r}: {cause}. Give it as {kind}:PROGRAM."
            ) from error
        self.lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def ask(self, lines: Sequence[str], answers: tuple[str, ...]) -> list[str]:
        """What it says, up to the first line that starts with one of `answers`."""
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # its silence is reported below
            print(*lines, sep="\n", file=self.process.stdin, flush=True)
        said: list[str] = []
        while not (said and said[-1].startswith(answers)):
            try:
                line = self.lines.get(timeout=self.patience)
            except queue.Empty:
                raise self.fault(f"did not answer {lines[-1]!r} in {self.patience:.0f} s") from None
            if line is None:
                raise self.fault(f"quit when it was asked {lines[-1]!r}")
            said.append(line.strip())
        return said

    def fault(self, text: str) -> PlayoutError:
        return PlayoutError(f"The engine {self.command!r} {text}.")

    def legal(self, move: str, names: dict[str, int]) -> int:
        if move == "resign":
            return RESIGN
        if move not in names:
            raise self.fault(f"played {move!r}, which is not legal there")
        return names[move]

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(BrokenPipeError):
            assert self.process.stdin
            self.process.stdin.close()

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout:
            for line in self.process.stdout:
                self.lines.put(line)
        self.lines.put(None)


def _spelt(rules: Rules, moves: list[int], name: Callable[[Any, int], str]) -> list[str]:
    state, words = rules.game.start(), []
    for move in moves:
        words.append(name(state, move))
        state = rules.game.play(state, move)
    return words


def _gtp(process: Process, rules: Any) -> Mover:
    game = rules.game

    def say(line: str) -> str:
        answer = process.ask([line], ("=", "?"))[-1]
        if answer.startswith("?"):
            raise process.fault(f"refused {line!r}: {answer[1:].strip()}")
        return answer[1:].strip().lower()

    def move(state: Any, moves: list[int], rng: np.random.Generator) -> int:
        say("clear_board")
        for i, word in enumerate(_spelt(rules, moves, game.name)):
            say(f"play {'bw'[i % 2]} {word}")
        names = {game.name(state, action): action for action in game.legal(state)}
        return process.legal(say(f"genmove {'bw'[len(moves) % 2]}"), names)

    say(f"boardsize {game.side}")
    say(f"komi {game.komi}")
    return move


def _uci(process: Process, rules: Any, protocol: str, seconds: float) -> Mover:
    """USI is UCI under another name."""
    game = rules.game
    name = getattr(game, "engine_name", game.name)
    offered = "\n".join(process.ask([protocol], (f"{protocol}ok",))).lower()
    for option, _, value in (word.partition("=") for word in process.options):
        if f"option name {option.lower()} type" not in offered:
            raise process.fault(f"has no option {option!r}")
        process.ask([f"setoption name {option} value {value}", "isready"], ("readyok",))
    process.ask(["isready"], ("readyok",))

    def move(state: Any, moves: list[int], rng: np.random.Generator) -> int:
        position = " ".join(["position startpos moves", *_spelt(rules, moves, name)])
        said = process.ask(
            [position, f"go movetime {max(round(1000 * seconds), 1)}"], ("bestmove",)
        )
        names = {name(state, action): action for action in game.legal(state)}
        return process.legal([*said[-1].split(), ""][1], names)

    return move


def _judge(module: str) -> Any:
    require_extra(f"The opponent {module}, which is copyleft,", "judges", module)
    return importlib.import_module(module)


def _bitbully() -> Mover:
    """Perfect play, by any of the moves that win soonest or lose latest."""
    bitbully = _judge("bitbully")
    solver = bitbully.BitBully()

    def move(state: Any, moves: list[int], rng: np.random.Generator) -> int:
        scores = solver.score_all_moves(bitbully.Board.from_moves(moves))
        return int(rng.choice([m for m, score in scores.items() if score == max(scores.values())]))

    return move


def _gnubg(game: Any, kind: str) -> Mover:
    """GNU Backgammon's network without look-ahead, or Tesauro's linear benchmark player."""
    gnubg = _judge("gnubg_nn")
    second_halves: dict[tuple[int, ...], int] = {}  # of doubles, which it chooses whole

    def board(state: Any, player: int) -> list[list[int]]:
        return [game.checkers(state, 1 - player), game.checkers(state, player)]

    def move(state: Any, moves: list[int], rng: np.random.Generator) -> int:
        if tuple(moves) in second_halves:
            return second_halves[tuple(moves)]
        player = game.mover(state)
        other, own = wanted = board(state, player)
        if kind == "gnubg":
            steps = gnubg.best_move(wanted, *game.dice(state))
        else:
            points = [point + 1 for point in gnubg.pub_best_move(wanted, *game.dice(state))]
            steps = zip(points[::2], points[1::2], strict=True)
        for start, end in steps:  # points count from 1; 25 is the bar and 0 is off
            own[start - 1] -= 1
            if end > 0:
                own[end - 1] += 1
                other[24], other[24 - end] = other[24] + other[24 - end], 0
        for first in game.legal(state):
            after = game.play(state, first)
            if game.mover(after) != player and board(after, player) == wanted:
                return int(first)
            for second in game.legal(after) if game.mover(after) == player else ():
                if board(game.play(after, second), player) == wanted:
                    second_halves[(*moves, first)] = second
                    return int(first)
        raise PlayoutError(f"{kind} chose a move that is not legal after {moves}.")

    return move
