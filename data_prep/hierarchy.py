"""Find each class's WordNet sense and write an editable hierarchy."""

from tfnoise import api
from tfnoise.cli.command import Command, Result
from tfnoise.runtime.errors import quoted
from tfnoise.settings.data import HierarchySettings


def describe(result: Result) -> str:
    width = max(map(len, result["synsets"]))
    lines = [f"{name:<{width}}  {synset:<24}  {result['glosses'][name]}" for name, synset in result["synsets"].items()]
    return "\n".join(lines) + (
        f"\n\nWrote {result['csv']}. Edit its parents, or run again with --senses=CLASS=SYNSET."
        f"\nNext: tfnoise labels {result['dataset_flags']} --noise=hierarchy "
        f"--hierarchy={quoted(result['csv'])} --noise_rate=0.4"
    )


COMMAND = Command("hierarchy", __doc__, HierarchySettings, api.make_hierarchy, describe)

if __name__ == "__main__":
    COMMAND.main()
