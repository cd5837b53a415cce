"""`python -m rlmaps`."""

from rlmaps.cli.main import run

run()
