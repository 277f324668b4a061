"""A person plays a trained player, in the terminal."""

import sys
from typing import Any

import numpy as np

from playout.errors import PlayoutError
from playout.games.player import Player
from playout.games.rules.batched import draw_from
from playout.games.rules.contract import CHANCE, OVER
from playout.runs.text import shown

HELP = "Type a move, or: moves, hint, undo, quit."
HINTS = 3


class Bout:
    def __init__(
        self, player: Player, seat: int, simulations: int | None, seed: int | None
    ) -> None:
        self.player, self.rules, self.seat = player, player.rules, seat
        if not 0 <= seat < self.rules.game.players:
            raise PlayoutError(f"seat must be from 0 to {self.rules.game.players - 1}, not {seat}.")
        self.simulations, self.rng = player.effort(simulations), np.random.default_rng(seed)
        player.reset(int(self.rng.integers(2**32)))
        self.moves, self.boards = list[int](), self.rules.first
        self.turns: list[int] = []  # how many moves had been made at each of the person's

    def run(self) -> dict[str, Any]:
        """Until the game ends, or the input does."""
        say(HELP)
        while (mover := self.boards.mover[0]) != OVER:
            if mover == CHANCE:
                self._make(int(draw_from(self.boards.chances, self.rng.random(1))[0]), "Chance")
            elif mover != self.seat:
                self._make(self.player.best_move(self.moves, self.simulations), "playout")
            elif not self._ask():
                return {
                    "moves": self.moves,
                    "score": None,
                    "result": "The game was left unfinished.",
                }
        say("\n" + self.rules.draw(self.boards, self.seat))
        own, *others = np.roll(self.boards.score[0], -self.seat).tolist()
        result = f"You scored {own:zg}."
        if others:
            result = (
                {1: "You win.", 0: "A draw.", -1: "You lose."}[np.sign(own - max(others))]
                + " "
                + result
            )
        return {"moves": self.moves, "score": own, "result": result}

    def _make(self, move: int, who: str | None = None) -> None:
        # With hidden information, the drawing shows all that the person may know.
        if who and not self.rules.game.hidden:
            say(f"{who}: {self.rules.names(self.boards)[move]}")
        self.moves.append(move)
        self.boards = self.rules.step(self.boards.state, np.array([move]))

    def _ask(self) -> bool:
        say("\n" + self.rules.draw(self.boards, self.seat))
        names = self.rules.names(self.boards)
        while True:
            print("Your move: ", end="", flush=True)
            line = sys.stdin.readline()
            word = line.strip().lower()
            if not line or word in ("quit", "exit"):
                return False
            if word == "undo" and self.turns:
                del self.moves[self.turns.pop() :]
                self.boards = self.player.position(self.moves)
                return True
            if word == "undo":
                say("You have not moved yet.")
            elif word == "hint":
                _, value, odds = self.player.analyse(self.moves, self.simulations)
                best = [
                    f"{names[m]} ({p:.0%})" for m, p in list(odds.items())[:HINTS] if p >= 0.005
                ]
                say(f"Try {', '.join(best)}. You can expect {value:+z.2f}.")
            elif word in ("moves", "help", "?", ""):
                say(
                    ", ".join(
                        name if name == str(m) else f"{name} ({m})" for m, name in names.items()
                    )
                )
            else:
                try:
                    move = self.rules.read_move(self.boards, line.strip())
                except PlayoutError as error:
                    say(f"{error} {HELP}")
                    continue
                self.turns.append(len(self.moves))
                self._make(move)
                return True


def say(text: str) -> None:
    print(shown(text), flush=True)
