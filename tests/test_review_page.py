"""The review page in a real browser, served and as report.html."""

import csv
import dataclasses
import io
import pickle
import re
import shlex
import shutil
import signal
import threading
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import picture, save, shown, start, write_classes
from playwright.sync_api import expect, sync_playwright
from reviewing import findings_of, in_order, report_of, served

from tfnoise import api
from tfnoise.probes.audit.findings import Findings
from tfnoise.review.app import COMMAND

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=20_000)

QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
NEXT_CLASS = {"cat": "dog", "dog": "fox", "fox": "cat"}


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET.split())


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def visit(browser, stack):
    """Opens an address in a browser of its own, or in a new tab beside a page. Any error on a page fails the test."""
    errors = []

    def visit(address, beside=None, width=1280, height=720):
        size = {"width": width, "height": height}
        context = beside.context if beside else stack.enter_context(browser.new_context(viewport=size))
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.goto(address)
        page.wait_for_selector("main > *")
        return page

    yield visit
    assert not errors


@pytest.fixture(params=["served", "file"])
def publish(request, stack):
    """Gives the address of an audit's page."""
    return report_of if request.param == "file" else lambda *audit: stack.enter_context(served(*audit))


@pytest.fixture
def photos(tmp_path):
    return write_classes(tmp_path / "photos", each=25)


def press(page, keys, decided=None):
    page.keyboard.type(keys)
    if decided is not None:
        expect(page.locator("#count")).to_have_text(f"{decided} decided")


def changes(source):
    """What `--labels=reviewed` makes of the folder: each changed image's class, or None if it is dropped."""
    own, reviewed = shown(source), shown(source, "reviewed")
    return {image: reviewed.get(image) for image in own if reviewed.get(image) != own[image]}


def accepted(images):
    return {image: NEXT_CLASS[image.split("/")[0]] for image in images}


def download(page):
    """Saves the decisions as a browser does, and returns the file and the command that the page gives."""
    with page.expect_download() as started:
        page.click("#save")
    path = Path(started.value.suggested_filename)
    assert not path.exists()  # or a browser would have renamed it
    started.value.save_as(path)
    command = shlex.split(page.inner_text("#command"))
    page.keyboard.press("Escape")
    return path, command


def hand_in(page):
    """Does what the page says is needed to have its decisions in `reviewed`."""
    if page.url.startswith("file:"):
        program, name, *flags = download(page)[1]
        assert (program, name) == ("tfnoise", "review")
        COMMAND.main(flags)


def test_sixty_suspects_take_sixty_keys(photos, publish, visit):
    order = in_order(*(audit := findings_of(photos)))
    page = visit(publish(*audit))
    expect(page.locator(".stage img")).to_be_in_viewport(ratio=1)
    expect(page.locator("#left")).to_have_text(f"about {round(audit[0].score.sum())} wrong labels left")
    press(page, "kad" * 20, decided=60)
    expect(page.locator("#left")).to_have_text("about 1 wrong label left")
    expect(page.locator("#finished")).to_be_visible()
    hand_in(page)
    assert changes(photos) == accepted(order[1:60:3]) | dict.fromkeys(order[2:60:3])


def test_decisions_outlive_a_new_photo_a_rename_and_a_new_audit(photos, publish, visit):
    order = in_order(*(audit := findings_of(photos)))
    press(first := visit(publish(*audit)), "a" * 38, decided=38)
    save(picture(999), photos / "cat" / "new.png")
    (photos / order[0]).rename(photos / (moved := order[0].replace("/", "/renamed-")))
    second = visit(publish(*findings_of(photos)), beside=first)
    expect(second.locator("#count")).to_have_text("38 decided")
    hand_in(second)
    assert changes(photos) == accepted([moved, *order[1:38]])


def test_two_tabs_lose_nothing(photos, publish, visit):
    order = in_order(*(audit := findings_of(photos)))
    first = visit(address := publish(*audit))
    second = visit(address, beside=first)
    press(first, "a" * 20, decided=20)
    expect(second.locator("#name")).to_have_text(order[20])
    press(second, "d", decided=21)
    first.reload()
    expect(first.locator("#count")).to_have_text("21 decided")
    hand_in(first)
    assert changes(photos) == accepted(order[:20]) | {order[20]: None}


def test_a_tab_that_is_behind_overturns_nothing(photos, stack, visit):
    order = in_order(*(audit := findings_of(photos)))
    stale, other = (visit(stack.enter_context(served(*audit))) for _ in range(2))
    stale.route("**/decisions?*", lambda route: route.continue_() if route.request.method == "POST" else None)
    press(other, "a", decided=1)
    press(stale, "d")
    expect(stale.locator("#alert")).to_contain_text(f"Another tab had just decided {order[0]}")
    assert changes(photos) == accepted(order[:1])


def test_going_on_in_another_browser_keeps_the_earlier_corrections(photos, publish, visit):
    order = in_order(*(audit := findings_of(photos)))
    mailed = report_of(*audit, "mailed.html")
    press(first := visit(publish(*audit)), "a" * 45, decided=45)
    hand_in(first)
    second = visit(mailed)
    for _ in range(45):
        second.keyboard.press("ArrowRight")
    press(second, "dd", decided=2)
    hand_in(second)
    assert changes(photos) == accepted(order[:45]) | dict.fromkeys(order[45:47])


def test_a_second_round_marks_what_was_kept_and_no_bulk_click_overturns_it(photos, publish, visit):
    order = in_order(*(audit := findings_of(photos, flagged=12)))
    press(first := visit(publish(*audit)), "kkkkd", decided=5)
    hand_in(first)
    page = visit(publish(*findings_of(photos, flagged=11, labels="reviewed")))
    expect(page.locator("#name")).to_have_text(order[5])
    page.click("#decided")
    expect(page.locator(".stage .mark")).to_contain_text(f"Kept as {order[3][:3]} in an earlier round")
    press(page, "g")
    page.click("#select-all")
    expect(page.locator(".card[aria-selected=true]")).to_have_count(0)
    page.click("#undecided")
    page.click("#select-flagged")
    page.click("#accept")
    expect(page.locator("#count")).to_have_text("12 decided")
    hand_in(page)
    assert changes(photos) == accepted(order[5:12]) | {order[4]: None}


def test_the_command_imports_the_file_that_was_just_saved(photos, visit):
    order = in_order(*(audit := findings_of(photos)))
    page = visit(report_of(*audit))
    page.fill("#who", "=Zoë")
    page.press("#who", "Enter")
    press(page, "aa", decided=2)
    earlier = download(page)[1]
    COMMAND.main(earlier[2:])
    press(page, "uuxd", decided=1)
    path, command = download(page)
    assert command[-1] == f"--import_csv={path}" != earlier[-1]
    for flags in (command[2:], earlier[2:]):  # the earlier file again must not bring back what was undone
        COMMAND.main(flags)
        assert changes(photos) == {order[0]: None}
    api.make_labels(photos, labels="reviewed", csv="out.csv")
    assert Path("out.csv").read_text("utf-8").splitlines()[1:] == [f"{order[0]},{order[0][:3]},drop,'=Zoë"]


def test_a_saved_file_loads_in_another_browser_even_from_a_spreadsheet(photos, visit):
    order = in_order(*(audit := findings_of(photos)))
    press(first := visit(address := report_of(*audit)), "akd", decided=3)
    rows = csv.reader(io.StringIO((path := download(first)[0]).read_text("utf-8-sig")))
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(rows)
    second = visit(address)
    Path("other.csv").write_text("id,label\ncat/0.png,dog\n")
    second.set_input_files("#file", "other.csv")
    expect(second.locator("#alert")).to_contain_text("Nothing was loaded")
    second.set_input_files("#file", path)
    expect(second.locator("#name")).to_have_text(order[3])
    press(second, "d", decided=4)
    hand_in(second)
    assert changes(photos) == accepted(order[:1]) | dict.fromkeys(order[2:4])


def test_a_review_of_a_label_set_keeps_its_other_labels_however_it_is_imported(photos, visit):
    audit = findings_of(photos, noise="uniform", noise_rate=0.4)
    expected = shown(photos, noise="uniform", noise_rate=0.4)
    del expected[in_order(*audit)[0]]
    press(page := visit(report_of(*audit)), "dk", decided=2)
    path, command = download(page)
    COMMAND.main(command[2:])
    assert shown(photos, "reviewed") == shown(photos, api.make_labels(photos, import_csv=path)["labels"]) == expected


def test_a_weak_judge_is_not_believed(photos, publish, visit):
    warning = "The judge agrees with only 12% of the labels."
    page = visit(publish(*findings_of(photos, result={"warnings": [warning]})))
    expect(page.get_by_text(warning)).to_be_in_viewport(ratio=1)
    expect(page.locator("header")).to_contain_text("(20.0% to 31.0%)")
    assert "%" not in page.inner_text("main")
    press(page, "g")
    assert "%" not in page.inner_text("main")


def test_a_double_click_a_held_key_and_arrows_in_the_class_list(photos, publish, visit):
    order = in_order(*(audit := findings_of(photos)))
    page = visit(publish(*audit))
    page.dblclick("#drop")
    for _ in range(3):
        page.keyboard.down("k")
    page.keyboard.up("k")
    expect(page.locator("#count")).to_have_text("2 decided")
    for last in ("Escape", "Enter"):
        expect(page.locator("#name")).to_have_text(order[2])
        for key in ("c", "ArrowDown", "ArrowDown", "ArrowUp"):
            page.keyboard.press(key)
        expect(page.locator("#options [aria-selected]")).to_contain_text("dog")
        page.keyboard.press(last)
    press(page, "d", decided=4)
    hand_in(page)
    assert changes(photos) == {order[0]: None, order[3]: None} | ({} if order[2][:3] == "dog" else {order[2]: "dog"})


def test_a_server_that_is_killed_has_lost_nothing_that_it_showed(photos, visit, stack):
    findings, dataset = findings_of(photos)
    order = in_order(findings, dataset)
    Path("audit.pickle").write_bytes(pickle.dumps(vars(findings)))
    prelude = (
        f"import pickle, sys; sys.path.append({str(Path(__file__).parent)!r}); import reviewing;"
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"  # a background job ignores it
        "from tfnoise.review import serving;"
        "serving.current_findings = lambda _: reviewing.StillFindings(**pickle.load(open('audit.pickle', 'rb')))"
    )

    def serve():
        process = stack.enter_context(start("review", f"--source={photos}", "--nobrowser", prelude=prelude))
        stack.callback(process.kill)
        return process, visit(re.search(r"http://\S+", process.stderr.readline())[0])

    process, page = serve()
    press(page, "a" * 7, decided=7)
    process.kill()
    process.wait()
    press(page, "dd")
    expect(page.locator("#alert")).to_contain_text("not saved")
    expect(page.locator("#name")).to_have_text(order[7])
    expect(page.locator("#count")).to_have_text("7 decided")
    assert changes(photos) == accepted(order[:7])

    process, page = serve()
    press(page, "d", decided=8)
    process.send_signal(signal.SIGINT)
    assert "8 images decided, of which 7 differ from the source and 1 are dropped" in process.communicate(timeout=60)[0]
    assert process.returncode == 0


def test_a_decision_shows_only_once_it_is_on_the_disk(photos, stack, visit):
    page, released = visit(stack.enter_context(served(*findings_of(photos)))), threading.Event()
    with mock.patch("os.fsync", side_effect=lambda _: released.wait(30)):
        press(page, "d")
        page.keyboard.press("ArrowLeft")
        expect(page.locator(".stage .mark")).to_have_text("Saving…")
        expect(page.locator("#count")).to_have_text("0 decided")
        released.set()
        expect(page.locator(".stage .mark")).to_contain_text("Dropped by ")
    page.keyboard.press("Backspace")
    expect(page.locator("#count")).to_have_text("0 decided")


def test_names_stay_text(tmp_path, publish, visit):
    markup = '<b>"<img src=x onerror=alert(1)>'
    source = write_classes(tmp_path / "it's odd", classes=(markup, "=1+1", "drop"), each=4)
    own = {"warnings": ["</script><b>"], "confused_pairs": [{"classes": [markup, "=1+1"], "overlap": 0.2}]}
    rates = {"labels": 9, "noise_rate": 0.5, "careless_rate": 0.2, "careless_rate_interval": [0.1, 0.4]}
    own["annotators"] = [rates | {"annotator": markup}, rates | {"annotator": "=1+1", "careless_rate": None}]
    order = in_order(*(audit := findings_of(source, result=own)))
    page = visit(publish(*audit))
    for typed, decided in (("<b", 1), ("=1", 2), ("drop", 3)):
        press(page, f"c{typed}\n", decided)
    press(page, "dgc", decided=4)
    assert markup in page.inner_text("#options") and markup in page.inner_text("main")
    assert page.locator("b:not(.card > b), img[src=x]").count() == 0
    page.keyboard.press("Escape")
    assert f"{markup}950.0%20.0%10.0% to 40.0%" in re.sub(r"\n *", "", page.text_content("#summary"))
    hand_in(page)
    assert [shown(source, "reviewed").get(image) for image in order[:4]] == [markup, "=1+1", "drop", None]
    for path in Path().glob("decisions-*.csv"):
        assert '"=' not in (text := path.read_text("utf-8")) and "\"'=1+1" in text


def test_filters_copies_examples_and_originals(tmp_path, stack, visit):
    source = write_classes(tmp_path / "wide", each=8, size=(300, 100))
    findings, dataset = findings_of(source, flagged=9, image_size=16)
    ids, last = dataset.examples.ids, np.argsort(findings.score)[:4]
    findings.copy_group[last[:2]], findings.outlier[last[2]], findings.poor_quality[last[3]] = 1, True, "blurred"
    page = visit(stack.enter_context(served(findings, dataset)))

    def names(selector):
        return page.locator(selector).evaluate_all("all => all.map(image => image.alt)")

    given = page.inner_text("#name")[:3]
    for panel, label in ((".class.keep", given), (".class.accept", NEXT_CLASS[given])):
        assert {image[:3] for image in names(f"{panel} img")} == {label}
        assert not {*names(f"{panel} img")} & {*ids[findings.flagged], *ids[last[2:]]}
    expect(page.locator(".stage img").first).to_have_js_property("naturalWidth", 300)  # the dataset has a square
    press(page, "o")
    expect(page.locator("#zoom-title")).to_contain_text("300 × 100")
    press(page, "o")
    page.click("#kind-copies")
    assert set(names(".frames img")) == set(ids[last[:2]])
    for kind, row, words in (("outlier", last[2], "fits no class"), ("poor", last[3], "blurred")):
        page.click(f"#kind-{kind}")
        expect(page.locator(".facts")).to_contain_text(re.compile(f"{ids[row]}.*{words}"))
    page.click("#kind-label")
    page.click("#by-class")
    press(page, "fox\ng")
    assert Counter(image[:3] for image in names(".card img")) == {"fox": 8}
    page.click("#by-pair")
    press(page, "cat dog\n")
    assert Counter(image[:3] for image in names(".card img")) == {"cat": 8}
    page.locator(".card").nth(1).click()
    page.locator(".card").nth(3).click(modifiers=["Shift"])
    chosen = names(".card[aria-selected=true] img")
    press(page, "cfox\n", decided=3)
    assert {image for image, name in shown(source, "reviewed", image_size=16).items() if name != image[:3]} == {*chosen}
    press(page, "u", decided=0)


def test_a_new_ranking_changes_only_what_has_not_been_seen(photos, stack, visit):
    @dataclasses.dataclass(frozen=True)
    class Reversed(Findings):
        def reranked(self, checked, labels):
            return 1 - self.score, (self.suggested + 1) % 3

    findings, dataset = findings_of(photos)
    order = in_order(findings, dataset)
    page = visit(stack.enter_context(served(Reversed(**vars(findings)), dataset)))
    press(page, "k", decided=1)
    expect(page.locator("#left")).to_have_text(f"about {round((1 - findings.score).sum())} wrong labels left")
    press(page, "a" * 11, decided=12)
    assert changes(photos) == accepted(order[1:12])
    expect(page.locator("#name")).to_have_text(order[-1])


def test_a_phone_has_the_suspect_and_the_buttons_on_its_first_screen(tmp_path, visit):
    source = write_classes(tmp_path / "many", [f"a_rather_long_name_for_class_{n}" for n in range(200)], each=1)
    order = in_order(*(audit := findings_of(source, result={"warnings": ["The judge is weak."]})))
    page = visit(report_of(*audit), width=390, height=760)
    for selector in (".stage img", ".class.accept", "#keep", "#accept", "#drop", "#save", "#grid"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
    assert page.locator(".stage img").bounding_box()["height"] > 150
    press(page, "cclass 177\ng", decided=1)
    expect(page.locator(".card").last).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    hand_in(page)
    assert changes(source) == {order[0]: "a_rather_long_name_for_class_177"}


def test_a_phone_shows_a_studys_verdicts_without_scrolling_sideways(tmp_path, browser):
    study = shutil.copytree(Path(__file__).parent / "format1" / "study", tmp_path / "study")
    with browser.new_page(viewport={"width": 390, "height": 760}) as page:
        page.goto(Path(api.report([study])["report"]).as_uri())
        box = page.get_by_text("unresolved").first.bounding_box()
        assert box["x"] + box["width"] <= 390 == page.evaluate("document.documentElement.scrollWidth")
