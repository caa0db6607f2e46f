"""Train a classifier for new classes from a run or from pretrained weights."""

from tfnoise import api
from tfnoise.cli.command import Command
from tfnoise.settings.training import TransferSettings
from tfnoise.train import describe_run

COMMAND = Command("transfer", __doc__, TransferSettings, api.transfer, describe_run, resumes=True)

if __name__ == "__main__":
    COMMAND.main()
