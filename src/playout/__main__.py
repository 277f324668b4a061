from playout.cli import run

run()
