"""The label set `reviewed`, and the server that keeps it."""

import errno
import io
import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import TINY, picture, save, shown, stopped, tick, write_classes, write_lines
from PIL import Image
from reviewing import fetch, findings_of, served

from tfnoise import api
from tfnoise.api import UserError
from tfnoise.data.label_sets import DROPPED
from tfnoise.data.people.log import LOG
from tfnoise.data.people.reviewed import OPEN, Change, Review, decided_in


def opened(source, base=None, **settings):
    return Review(api.open_dataset(source, **settings), base)


def decide(review, image, name, by="ann"):
    """`name` is a class, None to drop the image, or "" to take its decision back."""
    row, decided = review.dataset.examples.ids.tolist().index(image), review.since(0)[1]
    label = {None: DROPPED, "": OPEN}.get(name) or review.dataset.classes.index(name)
    assert not review.decide(
        [Change(row, label, dict(zip(decided.rows, decided.labels, strict=True)).get(row, OPEN))], by
    )


def changes(source, labels="reviewed", **settings):
    own, reviewed = shown(source, **settings), shown(source, labels, **settings)
    return {image: reviewed.get(image) for image in own if reviewed.get(image) != own[image]}


def the_log():
    (path,) = Path("data").rglob(LOG)
    return path


def test_the_set_works_at_once_and_each_state_stays_as_it_was(folder):
    with pytest.raises(UserError, match="Make it with: tfnoise review"):
        changes(folder)
    review = opened(folder)
    assert changes(folder) == {}
    decide(review, "cat/0.png", "dog")
    decide(review, "cat/1.png", None)
    assert changes(folder) == changes(folder) == {"cat/0.png": "dog", "cat/1.png": None}
    decide(review, "cat/0.png", "")
    assert changes(folder) == {"cat/1.png": None}
    assert changes(folder, "reviewed@2") == {"cat/0.png": "dog", "cat/1.png": None}
    assert [one["decisions"] for one in api.make_labels(folder, labels="reviewed")["states"]] == [0, 2, 1]


@pytest.mark.parametrize("seed", range(3))
def test_decisions_follow_their_pictures_whatever_happens_in_between(tmp_path, seed):
    """Servers on several versions decide, while files come, go and move, and commands read the set or do not."""
    source, random = write_classes(tmp_path / "photos", each=6), np.random.default_rng(seed)
    files = {path.relative_to(source).as_posix(): path.read_bytes() for path in sorted(source.rglob("*.png"))}
    servers, truth = [(opened(source), dict(files))], {}
    for step in range(40):
        image, action = str(random.choice(list(files))), random.choice(7)
        other = f"{image[:3]}/new-{step}.png"
        if action == 0:
            files[other] = (source / image).rename(source / other).read_bytes()
            del files[image]
        elif action == 1:
            files[other] = save(picture([seed, step]), source / other).read_bytes()
        elif action == 2:
            servers.append((opened(source), dict(files)))
        elif action == 3:
            shown(source, "reviewed")
        else:
            review, its_files = servers[random.choice(len(servers))]
            image, name = str(random.choice(list(its_files)[:8])), ["cat", "dog", None, ""][random.choice(4)]
            decide(review, image, name)
            truth[its_files[image]] = name
    labels = {image: truth.get(content, "") for image, content in files.items()}
    assert shown(source, "reviewed") == {image: name or image[:3] for image, name in labels.items() if name is not None}


def test_decisions_outlive_the_dataset_and_a_class_s_name(folder):
    decide(opened(folder), "cat/0.png", "dog")
    shutil.rmtree("data/shapes")
    (moved := folder.rename(folder.with_name("moved"))).joinpath("dog").rename(moved / "hound")
    assert changes(moved) == changes(moved, image_size=24) == {"cat/0.png": "hound"}


def test_a_decision_waits_for_a_picture_that_is_away(folder):
    review = opened(folder)
    decide(review, "cat/0.png", "dog")
    assert changes(folder)
    decide(review, "cat/0.png", "fox")
    (folder / "cat/0.png").rename("away.png")
    assert changes(folder) == {}
    Path("away.png").rename(folder / "cat/back.png")
    assert changes(folder) == {"cat/back.png": "fox"}


def test_dropping_a_copy_keeps_the_other_even_when_the_dropped_one_is_deleted(folder):
    shutil.copy(folder / "cat/0.png", folder / "cat/copy.png")
    decide(opened(folder), "cat/copy.png", None)
    shutil.copytree("data/@labels", "unread")
    assert changes(folder) == {"cat/copy.png": None}
    (folder / "cat/copy.png").unlink()
    assert changes(folder) == {}
    shutil.rmtree("data/@labels")
    shutil.copytree("unread", "data/@labels")
    assert changes(folder) == {}


def test_of_a_decision_and_an_edit_to_the_source_the_later_wins(folder):
    review = opened(folder)
    decide(review, "cat/0.png", "dog")
    tick()
    for name in ("0", "1"):
        (folder / f"cat/{name}.png").rename(folder / f"fox/was-{name}.png")
    tick()
    decide(review, "cat/1.png", "dog")
    assert changes(folder) == {"fox/was-1.png": "dog"}
    assert sorted(decided_in(api.open_dataset(folder)).labels) == [OPEN, 1]  # the first is for review again


def test_the_same_pictures_under_another_kind_of_label_have_their_own_review(folder):
    rows = (f"shapes/{name}/{n}.png,{name},{'ab'[n % 2]}" for name in ("cat", "dog") for n in range(6))
    table = write_lines("table.csv", "path,animal,colour", *rows)
    animals, colours = (opened(table, label_column=column) for column in ("animal", "colour"))
    decide(animals, "shapes/cat/0.png", "dog")
    decide(colours, "shapes/cat/0.png", "b")
    assert changes(table, label_column="animal") == {"shapes/cat/0.png": "dog"}
    assert changes(table, label_column="colour") == {"shapes/cat/0.png": "b"}


def test_undecided_images_have_the_labels_that_were_reviewed(folder, capsys):
    api.make_labels(folder, import_csv=write_lines("fixes.csv", "id,label", "cat/0.png,dog", "cat/1.png,dog"))
    decide(opened(folder, "fixes@1"), "cat/1.png", "cat")
    decide(opened(folder, "reviewed@1"), "cat/2.png", None)
    assert changes(folder) == {"cat/0.png": "dog", "cat/2.png": None}
    opened(folder)
    assert "no longer those of label set fixes@1. --labels=reviewed@3 is the set as it was" in capsys.readouterr().err
    assert changes(folder) == {"cat/2.png": None} and len(changes(folder, "reviewed@3")) == 2


def test_a_table_called_reviewed_and_a_review_share_the_set(folder):
    api.make_labels(folder, import_csv=(table := write_lines("reviewed.csv", "id,label", "cat/0.png,dog")))
    decide(review := opened(folder), "cat/1.png", "fox")
    write_lines(table, "id,label", "cat/0.png,dog", "cat/2.png,drop")
    assert changes(folder) == {"cat/0.png": "dog", "cat/1.png": "fox", "cat/2.png": None}
    decide(review, "cat/0.png", "cat")
    assert changes(folder) == {"cat/1.png": "fox", "cat/2.png": None}


def test_a_line_that_was_cut_short_or_damaged_costs_no_other(folder, capsys):
    decide(opened(folder), "cat/0.png", "dog")
    line = the_log().read_bytes()
    the_log().write_bytes(line + b"\0\0\n" + line[:50])
    assert changes(folder) == {"cat/0.png": "dog"} and "is damaged" in capsys.readouterr().err
    decide(opened(folder), "cat/1.png", "fox")
    assert changes(folder) == {"cat/0.png": "dog", "cat/1.png": "fox"}


def test_a_store_that_cannot_be_written_is_still_read_whole(folder):
    decide(opened(folder), "cat/0.png", "dog")
    with mock.patch("os.access", lambda path, _: "@labels" not in str(path)):
        assert changes(folder) == {"cat/0.png": "dog"}
    assert len(list(the_log().parent.glob("*.tfrecord"))) == 1


def test_two_servers_and_a_reader_at_once_lose_nothing(folder):
    reviews = [opened(folder), opened(folder)]

    def work(row):
        reviews[row % 2].decide([Change(row, DROPPED, OPEN)], "ann")
        decided_in(reviews[0].dataset)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))
    assert len(changes(folder)) == len(reviews[0].since(0)[1].rows) == 12


def test_an_edited_issues_csv_joins_the_set_and_a_bad_file_changes_nothing(folder):
    decide(opened(folder), "cat/0.png", "dog")
    decide(opened(folder), "cat/1.png", "dog")
    tick()
    table = write_lines("issues.csv", "id;given;decision", "cat/0.png;cat;", "cat/1.png;cat;fox", "cat/2.png;cat;drop")
    assert api.review(folder, import_csv=table)["imported"] == {"added": 1, "replaced": 1, "known": 0}
    assert api.review(folder, import_csv=table)["imported"] == {"added": 0, "replaced": 0, "known": 2}
    ahead = write_lines("ahead.csv", "id,decision,decided_at", "cat/5.png,dog,2999-01-01T00:00:00Z")
    api.review(folder, import_csv=ahead)
    decide(opened(folder), "cat/5.png", "cat")
    assert api.review(folder, import_csv=ahead)["imported"]["known"] == 1  # a clock that is wrong has no last word
    for lines, message in (
        (["cat/3.png,dog,", "cat/4.png,wolf,"], "line 3: 'wolf' is not a class"),
        (["cat/3.png,dog,", "cat/3.png,fox,"], "another decision on cat/3.png"),
        (["cat/3.png,dog,Tuesday"], "is not a time"),
        (["owl/3.png,dog,"], "has none of the images"),
        (["cat/3.png,,"], "holds no decisions"),
    ):
        with pytest.raises(UserError, match=message):
            api.review(folder, import_csv=write_lines("bad.csv", "id,decision,decided_at", *lines))
    assert changes(folder) == {"cat/0.png": "dog", "cat/1.png": "fox", "cat/2.png": None}


def test_the_server_answers_only_its_own_address_and_token(folder):
    with served(*findings_of(folder)) as address:
        assert address.startswith("http://127.0.0.1:")
        status, _, headers = fetch(address, Host="localhost:1234")  # as through a tunnel
        assert status == 200 and "unsafe" not in headers["Content-Security-Policy"]
        body = {"by": "ann", "changes": [[0, DROPPED, OPEN]]}
        for path, sent in (
            ("", None),
            ("ranking", None),
            ("picture/0", None),
            ("original/0", None),
            ("decisions", body),
        ):
            for wrong in (address.partition("token")[0], address[:-1], address + "%C3%A9"):
                assert fetch(wrong, path, sent)[0] == 403
            assert fetch(address, path, sent, Host="other.example")[0] == 400
        for path in ("picture/36", "picture/-1", "original/cat/0.png", "original/..%2F..%2Fdata", "static/style.css"):
            assert fetch(address, path)[0] == 404
        for bad in ([36, 0, OPEN], [-1, 0, OPEN], [0, 3, OPEN], [0, 1.0, OPEN], [0, "dog", OPEN], [0], None):
            assert fetch(address, "decisions", {"by": "ann", "changes": [[1, DROPPED, OPEN], bad]})[0] == 400
        assert fetch(address, "decisions", json.dumps(body).encode())[0] == 415  # all that a form could send
        assert changes(folder) == {}
        assert fetch(address, "decisions", body | {"by": "a\0n\ud800n"})[0] == 200
    assert decided_in(api.open_dataset(folder)).by.tolist() == ["ann"]


def test_a_full_disk_is_no_decision(folder):
    with served(*findings_of(folder)) as address:
        with mock.patch("tfnoise.data.people.reviewed.append", side_effect=OSError(errno.ENOSPC, "No space left")):
            status, content, _ = fetch(address, "decisions", {"by": "", "changes": [[0, DROPPED, OPEN]]})
        assert status == 507 and b"No space left" in content
        assert json.loads(fetch(address, "decisions")[1])["decisions"] == []


def test_a_port_in_use_is_named_before_any_work(folder):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="Leave --port out"):
        api.review(folder, port=taken.getsockname()[1])
    assert not Path("data").exists()


def test_an_original_is_the_file_or_its_pixels_and_never_another_picture(folder):
    image = picture(99, (120, 90))
    for name in ("a.jpg", "b.tiff", "c.png"):
        save(image.rotate(ord(name[0])), folder / "cat" / name)
    findings, dataset = findings_of(folder)
    save(picture(100), folder / "cat" / "c.png")
    with served(findings, dataset) as address:

        def get(size, name):
            return fetch(address, f"{size}/{dataset.examples.ids.tolist().index(f'cat/{name}')}")

        assert get("original", "a.jpg")[1] == (folder / "cat" / "a.jpg").read_bytes()
        converted = Image.open(io.BytesIO(get("original", "b.tiff")[1]))
        assert converted.format == "PNG" and converted.tobytes() == image.rotate(ord("b")).tobytes()
        assert get("original", "c.png")[0] == 404
        assert [Image.open(io.BytesIO(get("picture", name)[1])).size for name in ("a.jpg", "c.png")] == [
            (120, 90),
            (16, 16),
        ]


def test_a_run_resumes_with_the_labels_that_it_began_with(folder):
    from tfnoise.training.run_folder import RunFolder

    review = opened(folder)
    decide(review, first := review.dataset.train.ids[0], None)
    settings = TINY | {"labels": "reviewed", "run_dir": "run", "epochs": 1}
    with stopped(RunFolder, "last_checkpoint"):
        api.train(folder, **settings)
    decide(review, review.dataset.train.ids[1], None)
    with (
        mock.patch.object(RunFolder, "last_checkpoint", autospec=True, side_effect=KeyboardInterrupt) as restore,
        pytest.raises(KeyboardInterrupt),
    ):
        api.train(folder, **settings)
    assert set(review.dataset.train.ids) - set(restore.call_args[0][0]._trainer.selection.train.ids) == {first}
