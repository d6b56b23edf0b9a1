"""`python -m bot` is `pacebot`, for a tree that is not installed."""

from bot.cli import main

main()
