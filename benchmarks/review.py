"""How quickly the review page opens and shows a decision, with the real command and Chromium.

python benchmarks/review.py [IMAGES]

The images are made up, and the judge looks only at their pixels: neither changes what the page has to do.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright
from timing import hardware

from tfnoise import api
from tfnoise.data.label_lookup import open_stored

CLASSES, WRONG_SHARE, OPENINGS, KEYS = 10, 0.1, 5, 150
MILLISECONDS_A_KEY = 250  # long enough in all for several new rankings to arrive between the keys
QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
JUDGE = """
import keras

def pixels(input_shape):
    return keras.Sequential([keras.Input(input_shape), keras.layers.Flatten()])
"""
# From the key's own time stamp to the first frame after the count of stored decisions has changed.
STOPWATCH = """() => {
  window.waits = [];
  const pressed = [], count = document.getElementById("count");
  addEventListener("keydown", (event) => pressed.push(event.timeStamp), true);
  let shown = 0;
  new MutationObserver(() => {
    for (const start of pressed.slice(shown, (shown = parseInt(count.textContent)))) {
      requestAnimationFrame(() => setTimeout(() => waits.push(performance.now() - start)));
    }
  }).observe(count, { childList: true });
}"""


def write_source(path: Path, count: int) -> None:
    random = np.random.default_rng(0)
    true, looks = random.integers(CLASSES, size=count), random.integers(0, 60, (CLASSES, 8, 8, 3), np.uint8)
    labels = np.where(random.random(count) < WRONG_SHARE, random.integers(CLASSES, size=count), true)
    np.savez(path, images=looks[true] + random.integers(0, 196, (count, 8, 8, 3), np.uint8), labels=labels)


@contextmanager
def serving(flags: list[str]) -> Iterator[str]:
    command = [sys.executable, "-m", "tfnoise", "review", "--nobrowser", *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr or ():
                if address := re.search(r"http://\S+", line):
                    yield address[0]
                    return
                print(line, end="", file=sys.stderr)
            sys.exit("tfnoise review ended without serving.")
        finally:
            process.terminate()


def opened(browser: Browser, address: str) -> tuple[Page, float]:
    """With an empty cache, until the first suspect's picture is decoded."""
    page = browser.new_page()
    page.goto(address)
    return page, page.locator(".stage img").first.evaluate("image => image.decode().then(() => performance.now())")


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        write_source(source := Path(scratch, "images.npz"), count)
        Path(scratch, "judge.py").write_text(JUDGE)
        settings = {"source": source, "data_dir": f"{scratch}/data", "out_dir": f"{scratch}/audit"}
        settings["model_dir"] = f"{scratch}/judge.py:pixels"
        flags = [f"--{name}={value}" for name, value in settings.items()]
        subprocess.run([sys.executable, "-m", "tfnoise", "audit", *flags], check=True, stdout=subprocess.DEVNULL)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        started = time.perf_counter()
        with serving(flags) as address:
            starting, openings = time.perf_counter() - started, []
            for _ in range(OPENINGS):
                page, milliseconds = opened(browser, address)
                openings.append(milliseconds / 1000)
                page.close()
            (page := opened(browser, address)[0]).evaluate(STOPWATCH)
            page.keyboard.type(("kad" * KEYS)[:KEYS], delay=MILLISECONDS_A_KEY)
            page.get_by_text(f"{KEYS} decided").wait_for()
            waits = page.evaluate("waits")
            dataset = api.open_dataset(source, data_dir=settings["data_dir"])
            started = time.perf_counter()
            assert len(open_stored(dataset, "reviewed").ids) == KEYS
            reading = time.perf_counter() - started
        report = Path(scratch, "audit", "report.html")
        size, in_a_file = report.stat().st_size, opened(browser, report.as_uri())[1]
    print(f"{count:,} images on {hardware()}; Chromium {browser.version}")
    print(f"Starting the server on a stored audit: {starting:.1f} s")
    print(f"Opening the page: median {np.median(openings):.2f} s, slowest of {OPENINGS} {max(openings):.2f} s")
    median, slow, slowest = np.percentile(waits, [50, 95, 100])
    print(f"From a key to its decision on the screen: median {median:.0f} ms, 95% {slow:.0f} ms, most {slowest:.0f} ms")
    print(f"Reading --labels=reviewed while the server runs: {reading:.2f} s")
    print(f"report.html: {size / 1e6:.1f} MB, open in {in_a_file / 1000:.2f} s")


if __name__ == "__main__":
    main()
