"""Make one table and one self-contained page from a study or any runs."""

from tfnoise import api
from tfnoise.cli.command import Command, Result
from tfnoise.settings.studies import ReportSettings


def describe(result: Result) -> str:
    return (
        "{measurements:,} measurements of {finished} runs.\nTable: {results}\nReport: {report}\n"
        "For a paper: {tables} and {figures}"
    ).format_map(result)


COMMAND = Command("report", __doc__, ReportSettings, api.report, describe)

if __name__ == "__main__":
    COMMAND.main()
