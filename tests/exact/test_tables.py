"""A table as people save it gives the clean one's answer, or a message that says why not."""

import csv
import re
import unicodedata
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import playout
from playout import PlayoutError

CLEAN = """state,action,next_state,probability,reward
café,wait,café,0.25,1200.5
café,wait,away,0.75,-2
café,leave,end,1,100
away,return,café,1,-30
"""
# V = 0.25 * (1200.5 + V / 2) + 0.75 * (-2 + (-30 + V / 2) / 2)
RIGHT = pytest.approx({"café": 418.0, "away": 179.0, "end": 0}, abs=1e-6)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def values(content, name="table.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return playout.solve(name, 0.5, **options).to_json()["values"]


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "grouped thousands": GERMAN.replace("1200", "1.200"),
    "quoted thousands": CLEAN.replace("1200.5", '"$1,200.50"').replace("-30", "(30)"),
    "fractions and percentages": CLEAN.replace("0.25", "1/4").replace("0.75", "75%"),
    "a real minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": GERMAN.encode("cp1252"),
    "title": 'Plan for 2027, "final\n\n' + GERMAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "headings": CLEAN.replace("next_state", " Next State").replace("reward", "Reward ($)"),
    "spaces": CLEAN.replace(",", ", "),
    "letter case": CLEAN.replace("wait,away", "Wait,AWAY"),
    "two spellings of an accent": CLEAN.replace(
        "return,café", unicodedata.normalize("NFD", "return,café")
    ),
    "more columns": re.sub("(?m)^(?=.)", "note,", CLEAN).replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_forms_of_text(form):
    assert values(SAVED[form]) == RIGHT


def test_a_workbook_with_a_title_and_other_sheets():
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Model")
    header, *rows = csv.reader(CLEAN.splitlines())
    for row in [[], ["Plan"], header, [], *([*r[:3], float(r[3]), float(r[4])] for r in rows)]:
        sheet.append(row)
    book.save("model.xlsx")
    assert playout.solve("model.xlsx", 0.5).to_json()["values"] == RIGHT
    sheet["E7"] = "lots"
    book.save("model.xlsx")
    with pytest.raises(PlayoutError, match="row 7: reward is 'lots'"):
        playout.solve("model.xlsx")


def test_a_workbook_keeps_every_digit():
    book = openpyxl.Workbook()
    book.active.append(CLEAN.partition("\n")[0].split(","))
    book.active.append([1, "go", 1, 1 - 4e-10, 0])
    book.active.append([1, "go", 2, 4e-10, 1e10])
    book.save("rare.xlsx")
    assert playout.solve("rare.xlsx", 0).to_json()["values"] == pytest.approx({"1": 4, "2": 0})


def test_names_that_look_like_numbers_are_kept():
    table = "state;action;next_state;probability;reward\n1,0;go;10,000;1;1\n10,000;go;10;1;2\n"
    assert values(table) == pytest.approx({"1,0": 2, "10,000": 2, "10": 0})


def test_a_time_limit_in_a_log_is_no_ending():
    log = "state,action,next_state,reward,done,truncated\nA,go,B,0,0,0\nB,go,B,1,1,1\n"
    assert values(log, log=True) == pytest.approx({"A": 1, "B": 2})


def test_a_data_frame():
    assert playout.solve(pl.read_csv(CLEAN.encode()), 0.5).to_json()["values"] == RIGHT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.75", "0.65"), "row 2: in state 'café', action 'wait' has .* sum to 0.9"),
        (CLEAN.replace("0.25", "1.2").replace("0.75", "-0.2"), "row 2: .*'café'.*'wait'.* 1.2"),
        (CLEAN.replace("0.75", "NaN"), "row 3: probability is 'NaN'.*'café'.*'wait'"),
        ("Title\n\n" + CLEAN.replace("-30", "lots"), "row 7: reward is 'lots', not a number"),
        (CLEAN.replace("\naway,", "\n\n,"), "row 6: state is empty"),
        (CLEAN.replace("0.75", "0,75"), "row 3: there are more cells than headings"),
        (CLEAN.replace("leave", '"leave'), "row 4: "),
        (CLEAN.replace("probability", "chance"), "no column 'probability'.*'chance'.*--log"),
        ("state;action;next_state;probability;reward\na;b;c;1;1.500", "row 2: .*could be 1500"),
        (CLEAN.partition("\n")[0], "no rows"),
        ("", "no header row"),
    ],
)
def test_a_bad_table_gets_its_row_and_cause(content, message):
    with pytest.raises(PlayoutError, match=message):
        values(content)


def test_names_that_differ_only_in_case_stay_apart_when_they_must():
    table = "state,action,next_state,probability,reward\nab,go,AB,1,1\nAB,go,end,1,8\n"
    assert values(table) == pytest.approx({"ab": 5, "AB": 8, "end": 0})


def test_the_terminal_column_ends_an_episode():
    table = "state,action,next_state,probability,reward,Terminal\na,go,a,.5,1,\na,go,a,.5,1,TRUE\n"
    assert values(table) == pytest.approx({"a": 4 / 3})


def test_a_model_from_a_log():
    rows = [
        "café,wait,café,1200.5",
        *["café,wait,away,-2"] * 3,
        "away,return,café,-30",
        "café,leave,end,100",
    ]
    assert values("\n".join(["state,action,next_state,reward", *rows]), log=True) == RIGHT


def test_results_stay_text_and_read_back_as_a_policy():
    values(CLEAN.replace("away", "=A1").replace("wait", "@SUM(1)"))
    solution = playout.solve("table.csv", 0.5)
    for _ in range(2):
        solution.to_csv("best.csv")
    rows = list(csv.reader(Path("best.csv").read_text("utf-8-sig").splitlines()))
    assert [(row[0], row[2]) for row in rows[1:]] == [
        ("café", "'@SUM(1)"),
        ("'=A1", "return"),
        ("end", ""),
    ]
    assert playout.solve("table.csv", 0.5, policy="best.csv").values == pytest.approx(
        solution.values
    )
    with pytest.raises(PlayoutError, match="holds something else"):
        solution.to_csv("table.csv")
