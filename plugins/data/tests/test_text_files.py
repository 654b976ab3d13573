"""Files as people and spreadsheets save them."""

import gzip
import re
import unicodedata

import pytest

CLEAN = """\
unit,day,site,load,decision,profit,done
m1,2024-01-13,Zürich,1200,run,10.25,false
m1,2024-01-14,Zürich,13400,service,-1304.75,true
m2,2024-01-31,New York,900,run,0.5,false
m2,2024-02-01,New York,2500,run,11,false
"""
ROLES = {"episode": "unit", "time": "day", "obs": "site,load", "action": "decision"}
ROLES["reward"] = "profit"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "byte order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("13400", "13.400,0").replace("1304", "1.304"),
    "thousands spaces": EUROPEAN.replace("13400", "13\u00a0400"),
    "thousands commas": CLEAN.replace("13400", '"13,400"'),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quotes and semicolons": re.sub(r"[^;\n]+", r'"\g<0>"', EUROPEAN),
    "quotes and tabs": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Fleet report,,,,,,\n,,,,,,\n" + CLEAN,
    "notes": "sep=,\n# Exported today\n\n" + CLEAN,
    "empty rows": CLEAN.replace("true\n", "true\n,,,,,,\n\n  \n") + ",,,,,,\n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "index column": "," + CLEAN.strip().replace("\n", "\n0,"),
    "capitals": CLEAN.replace("unit,day", "Unit,DAY").replace("false", "FALSE"),
    "minus sign": CLEAN.replace(",-", ",\u2212"),
    "decomposed accent": CLEAN.replace("ü", unicodedata.normalize("NFD", "ü"), 1),
    "hash": CLEAN.replace("m1", "#1").replace("m2", "#2"),
}


@pytest.mark.parametrize("variant", SAME)
def test_it_reads_as_the_clean_file(logs, variant):
    assert logs.steps(logs.read(SAME[variant], **ROLES)) == [
        (("Zürich", 1200), "run", 10.25, ("Zürich", 13400), ""),
        (("Zürich", 13400), "service", -1304.75, ("Zürich", 13400), "end"),
        (("New York", 900), "run", 0.5, ("New York", 2500), "cut"),
    ]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_another_encoding_is_named_and_can_be_given(logs, encoding):
    assert "--encoding" in logs.refusal(CLEAN.encode(encoding), **ROLES)
    found = logs.read(CLEAN.encode(encoding), encoding=encoding, **ROLES)
    logs.assert_same(found, logs.read(CLEAN, **ROLES))


def test_a_name_is_no_pattern_and_no_sql(logs):
    expected = logs.read(CLEAN, **ROLES)
    logs.read("s,a,r,sp\n1,0,1,1\n", name="it's 1.csv")
    logs.assert_same(logs.read(CLEAN, name="it's [1].csv", **ROLES), expected)
    logs.assert_same(logs.read(gzip.compress(CLEAN.encode()), name="a.csv.gz", **ROLES), expected)
    odd = 'x"); DROP TABLE y; --'
    log = logs.read('"x""); DROP TABLE y; --",a,r,done\n5,0,1,1\n', obs=(odd,))
    assert list(log.spaces.observations.space) == [odd]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("13400", "-inf", "row 3, column 'load': '-inf' is not a finite number"),
        ("0.5", "", "row 4, column 'profit' is empty"),
        ("0.5", "n/a", "row 4, column 'profit': 'n/a' is not a finite number"),
        ("1200", "about 5", "row 2, column 'load': 'about 5'"),
        ("0.5", "inf", "row 4, column 'profit': 'inf'"),
        ("0.5", '"0,5"', "row 4, column 'profit': '0,5'"),
        ("0.5,false", "0.5,maybe", "row 4, column 'done': 'maybe' is no flag"),
        ("0.5,false", "0,5,false", "row 4 has more cells than the header"),
        ("900,run", "900,run.", "row 4, column 'decision': 'run.' is written 'run' elsewhere"),
        ("New York,900", '"New York,900', "row 4 has more cells than the header, or a quote"),
        ("900,run", "900,", "row 4, column 'decision' is empty"),
        ("profit", "profits", "no column 'profit' (--reward). Did you mean 'profits'?"),
        ("done", "load", "2 columns named 'load'"),
        (CLEAN.partition("\n")[2], "", "no rows of data"),
        (CLEAN, "", "is empty"),
    ],
)
def test_a_bad_cell_is_named(logs, old, new, message):
    assert message in logs.refusal(CLEAN.replace(old, new), **ROLES)


def test_row_numbers_count_titles_and_empty_rows(logs):
    text = SAME["title"].replace("true\n", "true\n,,,,,,\n").replace("900", "lots")
    assert "row 7, column 'load'" in logs.refusal(text, **ROLES)


@pytest.mark.parametrize("row", ["1,0,1,5,1,x", '1,0,1,1,"5 inch'])
def test_a_broken_row_far_down_loses_nothing(logs, row):
    text = "s,a,r,sp,note\n" + "1,0,1,1,x\n" * 25_000 + row + "\n1,0,1,1,x\n"
    assert "row 25002 has more cells than the header, or a quote" in logs.refusal(text)


@pytest.mark.parametrize("text", ['s,a,r,sp\n1,0,"1,250",1\n', "s;a;r;sp\n1;0;1.250;1\n"])
def test_a_number_open_to_two_readings_asks_for_the_mark(logs, text):
    assert "--decimal" in logs.refusal(text)
    rewards = {logs.read(text, decimal=mark).transitions.rewards[0] for mark in ".,"}
    assert rewards == {1.25, 1250}


def test_the_first_decimal_may_be_far_down(logs):
    text = "s;a;r;done\n" + "1;0;0;1\n" * 1100 + "1;0;1,250;1\n"
    assert "--decimal" in logs.refusal(text)
    assert logs.read(text + "1;0;0,5;1\n").transitions.rewards[-2:].tolist() == [1.25, 0.5]


def test_decimal_commas_in_every_cell(logs):
    log = logs.read("t;s;a;r\n0,5;1,5;0,25;2,5\n1,5;2,5;0,75;3,5\n")
    assert logs.steps(log) == [(1.5, [0.25], 2.5, 2.5, "cut")]


def test_amounts_with_units_are_not_taken_for_labels(logs):
    assert "'$5' is neither" in logs.refusal("price,a,r,done\n$5,0,1,1\n$6,1,1,1\n", obs="price")
