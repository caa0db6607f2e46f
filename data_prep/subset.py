"""Bake ImageNet-100 or WikiArt's 20 styles, as in the label noise paper."""

from data_prep.images import describe
from tfnoise import api
from tfnoise.cli.command import Command
from tfnoise.settings.data import SubsetSettings

COMMAND = Command("subset", __doc__, SubsetSettings, api.bake_subset, describe)

if __name__ == "__main__":
    COMMAND.main()
