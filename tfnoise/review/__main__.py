"""`python -m tfnoise.review`."""

from tfnoise.review.app import COMMAND

if __name__ == "__main__":
    COMMAND.main()
