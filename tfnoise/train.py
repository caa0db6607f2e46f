"""Train a classifier, with any labels and noise, and export it."""

from tfnoise import api
from tfnoise.cli.command import Command, Result
from tfnoise.runtime.errors import quoted
from tfnoise.settings.training import TrainSettings


def describe_run(result: Result) -> str:
    lines = []
    for split in ("validation", "test"):
        if result[f"{split}_accuracy"] is not None:
            lines.append(f"{split.capitalize()} accuracy: {result[f'{split}_accuracy']:.2%}")
    if (balanced := result.get("balanced_accuracy")) and f"{balanced:.2%}" != f"{result['test_accuracy']:.2%}":
        lines.append(f"Balanced accuracy, which counts each class equally: {balanced:.2%}")
    if result["test_accuracy"] is None:
        cause = "The model trained on every test image" if result.get("left_out") else "The dataset has no test images"
        lines.append(f"{cause}, so there is no test accuracy.")
    elif result.get("test_time_flips"):
        lines.append("The model scores each image and its mirror image.")
    if result["memorised"] is not None:
        held_out = result.get("memorised_held_out")
        beside = "" if held_out is None else f", against {held_out:.1%} on held-out images with the same noise"
        lines.append(f"Wrong labels memorised: {result['memorised']:.1%}{beside}")
    elif result.get("robust") and result.get("rounds", 1) > 1 and result["test_accuracy"] is not None:
        lines.append("Test labels may be wrong too, and understate the accuracy. `tfnoise review` corrects them.")
    run = quoted(result["run_dir"])
    if result["resumed_from_step"] == result["steps"]:
        lines.append("No steps were left to take, so these are the results that the run already had.")
    return "\n".join(lines) + (
        f"\nTrained in {result['train_seconds']:.0f} s, "
        f"at {result['images_per_second']:,.0f} images/s in {result['precision']}."
        f"\nThe run is in {result['run_dir']}\n\nTry next:"
        f"\n  tensorboard --logdir {run}"
        f"\n  tfnoise predict --model_dir={run} IMAGE_OR_FOLDER"
        f"\n  tfnoise attack --model_dir={run}"
    )


def describe(result: Result) -> str:
    return describe_run(result) + (
        "\n  tfnoise train --noise=wordnet --noise_rate=0.4"
        "\n  tfnoise train --target=Crypt_Gs2"
        "\n  tfnoise train --source=FOLDER_OF_CLASSES"
    )


COMMAND = Command("train", __doc__, TrainSettings, api.train, describe, resumes=True)

if __name__ == "__main__":
    COMMAND.main()
