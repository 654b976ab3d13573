"""Workbooks, JSON Lines, zipped text, R's files and parts of Parquet."""

import gzip
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from zoo_core import InputError, load_dataset
from zoo_core.columns import Columns

FRAME = pd.DataFrame(
    {
        "episode": ["007", "007", "7", "7"],
        "date": pd.to_datetime(["2024-01-02", "2024-01-01", "2024-01-01", "2024-01-02"]),
        "state": [1.234, 2.0, 3.5, 4.0],
        "action": ["5 € off", "none", "none", "none"],
        "reward": [10, 20, 30, 40],
        "terminated": [True, False, False, False],
    }
)
STEPS = [
    (3.5, "none", 30, 4, "cut"),
    (2, "none", 20, 1.234, ""),
    (1.234, "5 € off", 10, 1.234, "end"),
]


def parts(folder, *frames):
    Path(folder).mkdir()
    Path(folder, "_SUCCESS").touch()
    for at, frame in enumerate(frames, 9):
        frame.to_parquet(f"{folder}/part-{at}.parquet", index=False)


WRITERS = {
    "log.xlsx": lambda name: FRAME.to_excel(name, startrow=2, startcol=1),
    "log.jsonl": lambda name: FRAME.to_json(name, orient="records", lines=True, date_format="iso"),
    "log.csv.zip": FRAME.to_csv,
    "log.parquet": lambda name: parts(name, FRAME[:1], FRAME[1:].iloc[:, ::-1]),
    "log/part-*.parquet": lambda _: parts("log", FRAME[:3], FRAME[3:].astype({"state": int})),
    "hive": lambda name: FRAME.to_parquet(name, partition_cols=["episode"]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_log(logs, name):
    WRITERS[name](name)
    assert logs.steps(load_dataset(name)) == STEPS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-32", "gb18030", "utf-8-sig"])
def test_any_encoding_can_be_given(logs, encoding):
    text = FRAME.to_csv().encode(encoding)
    assert logs.steps(logs.read(text, encoding=encoding)) == STEPS
    assert logs.steps(logs.read(gzip.compress(text), name="a.csv.gz", encoding=encoding)) == STEPS


def test_a_wrong_encoding_gets_a_hint(logs, zoo):
    text = FRAME.to_csv().encode("cp1252")
    assert "--encoding: cp1252" in logs.refusal(text)
    assert "another encoding" in logs.refusal(text, encoding="ascii")
    assert "no text encoding 'base64'" in zoo.refusal("data log.csv --encoding base64")


@pytest.mark.parametrize(("corner", "quote"), [('"",', '"'), ("", '"'), ("", "")])
def test_rs_row_names_shift_no_column(logs, corner, quote):
    text = corner + "'s','a','r','done'\n'1',5,'go',1.5,FALSE\n'2',6,'stop',2,TRUE\n\n"
    log = logs.read(text.replace("'", quote))
    assert logs.steps(log) == [(5, "go", 1.5, 6, ""), (6, "stop", 2, 6, "end")]
    assert log.notes["unused"] == ["column_1"]


def test_a_cell_too_many_in_every_row_is_no_row_name(logs):
    assert "more cells" in logs.refusal("s,a,done,r\n4,0,1,1,5\n2,0,1,2,5\n")


def test_a_workbook_with_several_tables_is_a_question(logs):
    with pd.ExcelWriter("log.xlsx") as book:
        pd.DataFrame({"Notes": ["None"]}).to_excel(book, sheet_name="Read me", index=False)
        FRAME[2:].to_excel(book, sheet_name="Old")
        FRAME.to_excel(book, sheet_name="New")
    with pytest.raises(InputError, match=r"'Old', 'New'\. Choose one with --sheet"):
        load_dataset("log.xlsx")
    assert logs.steps(load_dataset("log.xlsx", Columns(sheet="New"))) == STEPS


@pytest.mark.parametrize("cell", ["#DIV/0!", "=1+1", None])
def test_a_bad_cell_of_a_workbook_is_named_by_its_row(cell):
    book = openpyxl.Workbook()
    for row in (["Report"], [], ["s", "a", "r", "done"], [0, 0, 1, 1], [], [0, 0, cell, 1]):
        book.active.append(row)
    book.save("log.xlsx")
    with pytest.raises(InputError, match="row 6, column 'r'"):
        load_dataset("log.xlsx")


def test_json_lines_may_nest_and_leave_keys_out(logs):
    text = (
        '{"obs": {"x": 1.5, "v": [1, 2]}, "action": 1.10, "reward": 1, "done": false}\n\n'
        '{"done": true, "action": 1.1, "reward": 2, "obs": {"v": [3, 4], "x": 2}, "note": "?"}\n'
    )
    assert [step[:3] for step in logs.steps(logs.read(text, name="log.jsonl"))] == [
        ((1, 2, 1.5), "1.10", 1),
        ((3, 4, 2), "1.1", 2),
    ]
    assert "line 3 is not one whole JSON" in logs.refusal(text[:-9], name="log.jsonl")
    assert "row 3, column 'reward' is empty" in logs.refusal(
        text.replace('"reward": 2, ', ""), name="log.jsonl"
    )


def test_a_zip_holds_one_table(logs):
    with zipfile.ZipFile("log.zip", "w") as archive:
        for name in ("data/log.csv", "__MACOSX/data/._log.csv", "README.txt"):
            archive.writestr(name, FRAME.to_csv())
    assert logs.steps(load_dataset("log.zip")) == STEPS
    with zipfile.ZipFile("log.zip", "a") as archive:
        archive.writestr("more.csv", "")
    with pytest.raises(InputError, match="should hold one CSV"):
        load_dataset("log.zip")


@pytest.mark.parametrize("name", ["log.xlsx", "log.zip", "log.jsonl"])
def test_a_damaged_file_is_refused(zoo, name):
    Path(name).write_bytes(b"not what its name says")
    assert name in zoo.refusal("data", name)


def test_parts_keep_their_order_and_their_values():
    first = pd.DataFrame({"s": [1], "a": 0, "r": 1, "done": 0})
    parts("log", first, first.assign(r=2.5, done=1))
    assert load_dataset("log").transitions.rewards.tolist() == [1, 2.5]
    first.rename(columns={"r": "R"}).to_parquet("log/part-11.parquet")
    with pytest.raises(InputError, match="differ in their columns"):
        load_dataset("log")


def test_a_pattern_must_match_parquet_files(zoo):
    Path("log.csv").touch()
    assert "no dataset at" in zoo.refusal("data *.parquet")
    assert "matches no Parquet" in zoo.refusal("data *.csv")


@pytest.mark.parametrize("pattern", ["", "/*/*.parquet", "/**/part-[0-9].parquet"])
def test_brackets_in_a_folder_are_no_pattern(pattern):
    (folder := Path("study [2]/log/site=north")).mkdir(parents=True)
    FRAME.to_parquet(folder / "part-0.parquet")
    log = load_dataset(f"{folder.parent.resolve()}{pattern}")
    assert (log.notes["rows"], log.notes["unused"][-1]) == (len(FRAME), "site")
