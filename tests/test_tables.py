import csv
import io

import pytest
from helpers import as_people_save
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tfnoise.runtime.errors import UserError
from tfnoise.storage import tables

COLUMNS = {"id": ("id",), "label": ("label", "class")}


@pytest.mark.parametrize(("form", "content"), as_people_save("id,label\n1,café\n2,猫\n").items())
def test_every_form_reads_as_the_clean_file(tmp_path, form, content):
    (tmp_path / "t.csv").write_bytes(content)
    assert tables.read_table(tmp_path / "t.csv", COLUMNS).columns == {"id": ["1", "2"], "label": ["café", "猫"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,label,Label\n1,a,b\n", "2 columns called"),
        (b"id,label\n1,red, green\n", "line 2: more cells"),
        (b"name,kind\n1,a\n", "expected a header with the columns id and label/class"),
        (b"id,label\n", "no rows"),
        (b"", "expected a header"),
        (b'id,label\n1,"a\n2,b\n', "never closed"),
        ("id,label\n1,café\n".encode("cp1252"), "not UTF-8"),
        ("id,label\n1,a\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_ambiguous_files_name_the_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        tables.read_table(tmp_path / "t.csv", COLUMNS)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(UserError, match="limit of 256 MB"):
        tables.read_table(tmp_path / "t.csv", COLUMNS)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(st.lists(st.text("=+-@'\",;<b é", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=4))
def test_names_are_never_formulas_and_come_back_unchanged(tmp_path, names):
    tables.write_table(tmp_path / "t.csv", ["id", "label"], enumerate(names))
    cells = [row[1] for row in csv.reader(io.StringIO((tmp_path / "t.csv").read_text("utf-8")))]
    assert not any(cell[0] in "=+-@" for cell in cells)
    assert tables.read_table(tmp_path / "t.csv", COLUMNS).columns["label"] == names
