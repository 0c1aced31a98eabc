"""Every reader of tables, on files as Excel, R, MATLAB, PsychoPy and jsPsych save them.

The writers follow R 4's output, PsychoPy's `saveAsWideText`, jsPsych's `JSON2CSV`, and the
documented behaviour of MATLAB's `writetable` and Excel's Save As.
"""

import datetime
import json
from functools import cache, partial

import numpy as np
import openpyxl
import pandas as pd
import pytest

from trialwise import InputError, read_trials
from trialwise.category import read_curves
from trialwise.category.slp.trial_list import read_trial_list
from trialwise.data.readers import table_files
from trialwise.io.output import write_csv
from trialwise.local_pca import LocalPCA, fill_table, read_log
from trialwise.local_pca.tables.reading import read_table
from trialwise.tasks import read_design


def make_records(header, *lines):
    return [dict(zip(header.split(), line, strict=True)) for line in lines]


TRIALS = make_records(
    "participant block choice reward happy",
    (100000, 1, "left", 0.5, True),
    (100000, 1, "right", -1, False),
    (100000, 1, None, None, None),
    (100000, 2, "left", 12.25, True),
    (7, 1, "right", 0, False),
    (7, 1, "left", 100000, True),
)
DESIGN = make_records(
    "size colour category",
    (0.5, "grün", "A"),
    (2.25, "grün", "B"),
    (None, "red", "A"),
    (100000, "red", "B"),
)
CURVES = make_records(
    "type block error", ("I", 1, 0.25), ("I", 2, None), ("II", 1, 0.5), ("II", 2, 0.0001)
)
LIST = make_records("ctrl x1 x2 t1 t2", (1, 0.5, -1, 1, -1), (0, 1, 0.25, -1, 1), (2, 1, 1, -1, 1))
POINTS = make_records(
    "a b on", (0.5, 3, True), (1.25, None, False), (-2, 100000, False), (4, 0.5, True)
)
LOG = make_records("a b move", (0.5, 3, "up"), (1.25, 2, "down"), (-2, None, "up"), (4, 0.5, "up"))


def load_trials(path, **columns):
    table = read_trials(path, **columns)
    arrays = (table.participant, table.block, table.choice, table.answered, table.reward)
    return table.participants, table.blocks, table.options, *arrays, table.numbers("happy")


def load_design(path, **columns):
    result = read_design(path, **columns)
    condition = result.conditions[0]
    return result.features, result.categories, result.coding, list(vars(condition).values())[2:]


def load_trial_list(path):
    result = read_trial_list(path)
    return result.names, result.read_columns(0, result.shape[1])


def load_log(path, **columns):
    result = read_log(path, "move", **columns)
    return tuple(result.layout), *result[1:]


@cache
def fit_mixture():
    points = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["a", "b", "on"])
    return LocalPCA(1, 1, "mppca-ext", n_steps=1, random_state=0).fit(points)


def frame_to_lists(table):
    return list(table.columns), table.to_numpy().tolist()


# A reader, its table, and the keywords that its message about a program's own columns asks for.
READERS = {
    "trials": (load_trials, TRIALS, {}),
    "design": (load_design, DESIGN, {"features": "size,colour"}),
    "curves": (lambda path: frame_to_lists(read_curves(path, ["I", "II"])), CURVES, {}),
    "list": (load_trial_list, LIST, {}),
    "points": (
        lambda path, **given: frame_to_lists(read_table(path, **given).rows),
        POINTS,
        {"columns": "a,b,on"},
    ),
    "log": (load_log, LOG, {"states": "a,b"}),
    "fill": (
        # The rows of instruction screens are passed through empty.
        lambda path: frame_to_lists(fill_table(fit_mixture(), path)[["a", "b", "on"]].dropna()),
        POINTS,
        {},
    ),
}


def format_cell(value, none="", truth=("False", "True"), text="{}", number=str):
    if value is None or isinstance(value, bool):
        return none if value is None else truth[value]
    return text.format(value) if isinstance(value, str) else number(value)


def format_delimited(
    table, separator=",", *, lead=None, corner=(), end="\n", head="{}", **spelling
):
    lines = [[*corner, *map(head.format, table[0])]]
    for number, row in enumerate(table, 1):
        names = [name.format(number) for name in lead or ()]
        lines.append([*names, *(format_cell(value, **spelling) for value in row.values())])
    return "".join(separator.join(line) + end for line in lines)


def format_decimal_comma(number):
    return str(number).replace(".", ",")


def format_r(table, separator=",", corner=('""',), lead=('"{}"',), quote='"{}"', number=str):
    def format_shortest(value):
        return {100000: "1e+05", 0.0001: "1e-04"}.get(value) or number(value)

    spelling = {"none": "NA", "truth": ("FALSE", "TRUE"), "text": quote, "number": format_shortest}
    return format_delimited(table, separator, lead=lead, corner=corner, head=quote, **spelling)


format_matlab = partial(format_delimited, none="NaN", truth="01")
format_excel = partial(format_delimited, end="\r\n", truth=("FALSE", "TRUE"))


def format_padded(table):
    cells = {"text": "{:>12}", "head": "{:>12}", "number": "{:15.7e}".format}
    return format_delimited(table, " ", none=f"{'NaN':>15}", truth="01", **cells)


def write_workbook(table, path):
    book = openpyxl.Workbook()
    for line in (["Study 2"], [], list(table[0]), *(row.values() for row in table)):
        book.active.append(["#N/A" if value is None else value for value in line])
    book.create_sheet("Sheet2")
    book.save(path)


def format_psychopy(table, screens=False, keys="{}"):
    def cell(value):
        return f'"{value}"' if "," in str(value) else str(value)

    entries = [
        {name: keys.format(v) if name == "choice" and v else v for name, v in row.items()}
        | {"trials.thisRepN": 0, "trials.thisTrialN": n, "trials.thisN": n, "pos": (0, 0.5)}
        for n, row in enumerate(table)
    ]
    if screens:
        identity = {"participant": table[0]["participant"]} if "participant" in table[0] else {}
        entries = [{"go.keys": "space", **identity}, *entries, {"thanks.started": 99.5, **identity}]
    entries = [entry | {"psychopyVersion": "2024.2.4", "frameRate": 59.9} for entry in entries]
    names = list(dict.fromkeys([*table[0], *(name for entry in entries for name in entry)]))
    lines = [names, *([cell(entry.get(name, "")) for name in names] for entry in entries)]
    return "".join(",".join(line) + ",\n" for line in lines).encode("utf-8-sig")


def make_jspsych_records(table, screens=False, feedback=False):
    page = '<div class="pair">\n  <img src="a.png", alt="one; two">\n</div>'
    records = []
    for row in table:
        identity = {"participant": row["participant"]} if "participant" in row else {}
        reward_fields = {"reward": row["reward"]} if feedback else {}
        entry = {name: value for name, value in row.items() if name not in reward_fields}
        records.append({"rt": None, "stimulus": "+", "task": "fixation", **identity})
        records.append({"rt": None, "stimulus": page, "task": "choice", **entry})
        records.append(
            {"rt": None, "stimulus": "<p>1, 2</p>", "task": "feedback", **identity, **reward_fields}
        )
    for index, record in enumerate(records):
        record |= {"trial_type": "html-keyboard-response", "trial_index": index}
    return records if screens or feedback else records[1::3]


def format_jspsych(table, **options):
    records = make_jspsych_records(table, **options)
    names = list(dict.fromkeys(name for record in records for name in record))
    cells = [
        [format_cell(item.get(n, ""), "null", ("false", "true")) for n in names] for item in records
    ]
    quoted = (('"' + cell.replace('"', '""') + '"' for cell in line) for line in [names, *cells])
    return "".join(",".join(line) + "\r\n" for line in quoted)


WRITERS = {
    "excel.csv": lambda table: format_excel(table).encode("cp1252"),
    "excel-utf8.csv": lambda table: format_excel(table, none="#N/A").encode("utf-8-sig"),
    "excel-german.csv": lambda table: (
        "sep=;\r\n" + format_excel(table, ";", number=format_decimal_comma)
    ),
    "excel-unicode.txt": lambda table: format_excel(table, "\t").encode("utf-16"),
    "excel-titles.csv": lambda table: "Study 2,,\r\nSaved:,Monday,\r\n,,\r\n" + format_excel(table),
    "excel-mac.csv": lambda table: format_excel(table, end="\r"),
    "excel.xlsx": None,
    "r-write-csv.csv": format_r,
    "r-write-csv2.csv": partial(format_r, separator=";", number=format_decimal_comma),
    "r-write-table.txt": partial(format_r, separator=" ", corner=()),
    "r-write-table.tsv": partial(format_r, separator="\t", corner=()),
    "r-unquoted.tsv": partial(format_r, separator="\t", corner=(), lead=("{}",), quote="{}"),
    "r-saved-twice.csv": partial(format_r, corner=('""', '"X"'), lead=('"{}"', "{}")),
    "matlab.csv": format_matlab,
    "matlab-row-names.csv": partial(format_matlab, corner=["Row"], lead=["r{}"]),
    "matlab-padded.txt": format_padded,
    "matlab-matrix.csv": lambda table: format_matlab(table, text="1").partition("\n")[2],
    "psychopy.psydat": lambda table: b"session",
    "joined.csv": lambda table: format_delimited(table[:2]) + format_delimited(table[2:]),
    "psychopy.csv": format_psychopy,
    "psychopy-lists.csv": partial(format_psychopy, keys="['{}']"),
    "psychopy-screens.csv": partial(format_psychopy, screens=True),
    "jspsych.csv": format_jspsych,
    "jspsych-screens.csv": partial(format_jspsych, screens=True),
    "jspsych.json": lambda table: json.dumps(make_jspsych_records(table)),
    "jspsych-screens.json": lambda table: json.dumps(make_jspsych_records(table, screens=True)),
}

# Where a file does not give the clean result, what the message must say.
ALWAYS_REFUSED = {
    "r-unquoted.tsv": "row.names = FALSE",
    "matlab-matrix.csv": "first row holds numbers",
    "psychopy.psydat": "PsychoPy session",
}
REFUSED = {
    ("design", "screens"): "no stimulus in row",
    ("list", "psychopy-screens"): "column 'ctrl' is empty",
    ("list", "jspsych"): "Make it the first column",
}


def save_file(directory, name, content):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / name


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kind", READERS)
def test_every_reader_gives_the_clean_result_or_names_the_cause(tmp_path, kind, name):
    read, table, named = READERS[kind]
    expected, path = (
        read(save_file(tmp_path, "clean.csv", format_delimited(table))),
        tmp_path / name,
    )
    write_workbook(table, path) if name == "excel.xlsx" else save_file(
        tmp_path, name, WRITERS[name](table)
    )
    if kind == "list" and "psych" in name:  # columns go by position, and further ones are allowed
        read = partial(load_checked_list, count=len(table[0]))
    messages = [text for (entry, part), text in REFUSED.items() if entry == kind and part in name]
    if named and "psych" in name and name not in ALWAYS_REFUSED:
        with pytest.raises(InputError, match=f"columns of its own.*`(--)?{next(iter(named))}"):
            read(path)
        read = partial(read, **named)
    if name in ALWAYS_REFUSED or messages:
        with pytest.raises(InputError, match=ALWAYS_REFUSED.get(name) or messages[0]):
            read(path)
    else:
        np.testing.assert_equal(read(path), expected)


def load_checked_list(path, count):
    result = read_trial_list(path)
    result.read_control_codes({0: "trial", 1: "reset", 2: "test"})
    return result.names[:count], result.read_columns(0, count)


@pytest.mark.parametrize("feedback", [False, True])
def test_jspsych_screens_that_look_like_trials_get_a_question(tmp_path, feedback):
    table = [{name: value for name, value in row.items() if name != "block"} for row in TRIALS]
    path = save_file(tmp_path, "raw.csv", format_jspsych(table, screens=True, feedback=feedback))
    with pytest.raises(InputError, match="where='task=choice'"):
        read_trials(path)
    clean = load_trials(save_file(tmp_path, "clean.csv", format_delimited(table)))
    np.testing.assert_equal(load_trials(path, where="task=choice"), clean)
    assert "not trials: 12" in read_trials(path, where="Task=Choice").describe()


def test_a_reward_is_never_taken_from_the_row_before_its_choice():
    records = pd.DataFrame(make_jspsych_records(TRIALS, feedback=True)[::-1])
    with pytest.raises(InputError, match="no reward follows"):
        read_trials(records, where="task=choice")


def test_psychopy_files_are_one_for_each_person_and_practice_gets_a_question(tmp_path):
    parts = {"a.csv": TRIALS[:4], "b.csv": TRIALS[4:]}
    paths = [
        save_file(tmp_path, name, format_psychopy(part, screens=True))
        for name, part in parts.items()
    ]
    clean = load_trials(save_file(tmp_path, "clean.csv", format_delimited(TRIALS)))
    np.testing.assert_equal(load_trials(paths, trial="trials.thisN"), clean)
    practice = pd.DataFrame([TRIALS[4] | {"practice.thisN": 0}])
    with pytest.raises(InputError, match=r"where='trials\.thisTrialN'"):
        read_trials([practice, *paths])
    np.testing.assert_equal(load_trials([practice, *paths], where="trials.thisN"), clean)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("participant", "1.23457E+11", "spreadsheet has rounded"),
        ("participant", "01-Mar", "made a date of"),
        ("block", datetime.datetime(2024, 1, 2), "made a date of"),
        ("reward", datetime.datetime(2024, 5, 1), "not a finite number"),
        ("choice", "['left', 'right']", "several responses"),
    ],
)
def test_cells_corrupted_by_a_spreadsheet_are_rejected(tmp_path, column, value, message):
    write_workbook([TRIALS[0] | {column: value}, *TRIALS[1:]], tmp_path / "data.xlsx")
    with pytest.raises(InputError, match=f"{column}.*row 4.*{message}"):
        read_trials(tmp_path / "data.xlsx")


def test_points_between_thousands_and_the_space_bar_are_not_misread(tmp_path):
    text = "participant;choice;reward\n1;a;750\n1;b;1.500\n1;a;1.125\n"
    with pytest.raises(InputError, match="decimals or thousands"):
        read_trials(save_file(tmp_path, "german.csv", text))
    records = make_jspsych_records(TRIALS)
    records[0] |= {"choice": " ", "rt": 412}
    with pytest.raises(InputError, match="space bar"):
        read_trials(save_file(tmp_path, "space.json", json.dumps(records)), where="none")


def test_formula_escaping_is_reversed_on_reading(tmp_path):
    table = pd.DataFrame({"@id": "=1+1", "choice": ["+", "-x", "'a"] * 2, "reward": -1})
    write_csv(table, tmp_path / "own.csv")
    result = read_trials(tmp_path / "own.csv", participant="@id")
    assert (result.participants, set(result.options)) == (("=1+1",), {"+", "-x", "'a"})


def test_an_image_in_a_cell_and_thousands_of_columns_are_read(tmp_path):
    clean = load_trials(save_file(tmp_path, "clean.csv", format_delimited(TRIALS)))
    table = [row | {"image": "data:image/png;base64," + "Ab+/" * 50_000} for row in TRIALS]
    np.testing.assert_equal(
        load_trials(save_file(tmp_path, "image.csv", format_jspsych(table))), clean
    )
    table = [{f"{'sensor' * 40}{k}": 0.5 for k in range(600)} | row for row in TRIALS]
    np.testing.assert_equal(
        load_trials(
            save_file(tmp_path, "wide.csv", format_excel(table, ";", number=format_decimal_comma))
        ),
        clean,
    )


@pytest.mark.parametrize("name", ["data.csv", "data.csv.gz", "data.xlsx", "data.parquet"])
def test_a_table_past_the_limits_is_refused_before_it_is_parsed(tmp_path, monkeypatch, name):
    table = pd.DataFrame(TRIALS * 200)
    write = {".xlsx": table.to_excel, ".parquet": table.to_parquet}
    write.get((tmp_path / name).suffix, table.to_csv)(tmp_path / name)
    monkeypatch.setattr(table_files, "MAX_ROWS", 100)
    monkeypatch.setattr(table_files, "MAX_BYTES", 100_000)
    with pytest.raises(InputError, match=r"over (1 GiB|100 rows)"):
        read_trials(tmp_path / name)


def make_four_trials(**columns):
    return pd.DataFrame({"participant": 1, "choice": [*"abab"], "reward": [0, 1, 1, 0]} | columns)


@pytest.mark.parametrize(
    ("column", "labels", "where"),
    [
        ("Phase", ["Practice", "main", "main", "main"], "Phase=main"),
        ("block", ["practice_1", "1", "2", "2"], "block=1,2"),
        ("is_practice", [True, False, False, False], "is_practice=False"),
    ],
)
def test_rows_marked_as_practice_get_a_question(column, labels, where):
    frame_to_lists = make_four_trials(**{column: labels})
    with pytest.raises(InputError, match=f"where='{where}'.*where='none'"):
        read_trials(frame_to_lists)
    assert [len(read_trials(frame_to_lists, where=item)) for item in (where, "none")] == [3, 4]


def test_training_and_a_group_that_practised_get_no_question():
    assert len(read_trials(make_four_trials(phase=["train", "training", "test", "test"]))) == 4
    groups = make_four_trials(participant=[1, 1, 2, 2], group=["practice"] * 2 + ["rest"] * 2)
    assert len(read_trials(groups)) == 4


def test_one_message_names_every_missing_column():
    with pytest.raises(InputError, match=r"participant=COLUMN.*choice=COLUMN.*reward=COLUMN"):
        read_trials(make_four_trials().set_axis(["id", "key", "points"], axis=1))
