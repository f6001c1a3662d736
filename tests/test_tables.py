import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import datasets

import train
from reglab import data
from reglab.base.errors import UsageError
from reglab.data import tablefiles, tables
from reglab.data.columns import Columns
from reglab.inference import load_run

NAN = np.nan


def read(content, name="t.csv", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tablefiles.read(Path(name), **options)


def frame_of(columns, text=()):
    return tablefiles.from_frame(columns, list(columns), text)


def fit(table, exclude=("y",)):
    return Columns.fit(table, np.arange(len(table)), exclude)


def same(table, other):
    assert list(table.columns) == list(other.columns)
    for name, column in table.columns.items():
        np.testing.assert_equal(tuple(column), tuple(other.columns[name]), name)


@pytest.mark.parametrize(
    "content",
    [
        "a,b,y\n1.5,u,0\n-2,v,1\n",
        "a;b;y\n1.5;u;0\n-2;v;1",
        "a;b;y\n1,5;u;0\n-2;v;1\n",
        "a\tb\ty\n1,5\tu\t0\n-2\tv\t1\n",
        "a|b|y\n1.5|u|0\n-2|v|1\n",
        'a,b,y\n"1,5",u,0\n-2,v,1\n',
        '\ufeff"a",b,y\r\n1.5,u,0\r\n-2,v,1\r\n',
        "a,b,y\r1.5,u,0\r-2,v,1\r",
        "a,b,y\n1.5,u,0\r\n-2,v,1\n",
        "sep=;\na;b;y\n1,5;u;0\n-2;v;1\n",
        "\n\na,b,y\n\n1.5,u,0\n,,\n  \n , ,\n-2,v,1\n,,\n\n",
        ' a , "b", y\n 1.5 , u , 0\n-2, "v",1 \n',
        "Results\n\na,b,y\n1.5,u,0\n-2,v,1\n",
        '"Results, 2024",,\r\n,,\r\na,b,y\r\n1.5,u,0\r\n-2,v,1\r\n',
        "a,b,y\n1.5,u,0,\n-2,v,1,\n",
        "a,b,y,\n1.5,u,0\n-2,v,1\n",
        "a,b,y,,\n1.5,u,0,,\n-2,v,1,,\n",
        '"a","b","y"\n"15e-1","u","0.0"\n"-2.","v","+1"\n',
    ],
)
def test_forms_of_one_table(content):
    table = read(content)
    assert table.header == ("a", "b", "y")
    assert fit(table).encode(table).tolist() == [[1.5, 1, 0], [-2, 0, 1]]
    y = table.targets(["y"])
    assert (y.tolist(), y.dtype) == ([0, 1], np.int64)


@pytest.mark.parametrize(
    "cells, values",
    [
        ("1|NA|NaN|null||?|N/A|2", [1, *[NAN] * 6, 2]),
        ("1.234,5|1.234|7|NA", [1234.5, 1234, 7, NAN]),
        ("1,234.5|1,234|7", [1234.5, 1234, 7]),
        ("1,234|0,5", [1.234, 0.5]),
        ("1.234|0.5", [1.234, 0.5]),
        ("1,234,567|1,234", [1234567, 1234]),
        ("True|FALSE||true", [1, 0, NAN, 1]),
        ("1970-01-03|NA|1970/01/02 12:00|1970-01-02T02:00:00+02:00", [2, NAN, 1.5, 1]),
    ],
)
def test_cells_that_are_numbers(cells, values):
    table = read("a;y\n" + "".join(f"{cell};0\n" for cell in cells.split("|")))
    np.testing.assert_array_equal(table.column("a").values, values)
    assert table.text_columns == ()


@pytest.mark.parametrize(
    "labels",
    [
        ["NA", "None", "EU"],
        ["003", "3", "120"],
        ["90071992547409921", "90071992547409922"],
        ['one\n"two", three', "#4", "'five", "six'"],
        ["1", "low", "high"],
    ],
)
def test_cells_that_are_text(labels):
    table = read(pd.DataFrame({"a": 1, "y": labels}).to_csv(index=False))
    assert table.targets(["y"]).tolist() == labels
    assert len(set(table.groups("y"))) == len(labels)


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "t.csv is empty"),
        ("a,y\n", "no rows"),
        ("a,b,y\n1,2,0\n3,4\n5,6,1\n", "line 3: '3,4' has fewer cells"),
        ("Title\n\na;y\n1;0\n3;1\n5;6;1\n", "line 6: '5;6;1' has more cells"),
        ('a,b,y\n"u,v",2,\n3,4\n', "line 3: '3,4' has fewer cells"),
        ("a,y\nr1,1,0\nr2,2,1\n", "line 2: .* more cells"),
        ("Results, final\na,b,y\n1,2,0\n", "line 2: .* remove any title"),
        ('a,y\n1,0\n"2,1\n3,0\n', "quote"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "line 1 is no header"),
        ("a,a,y\n1,2,0\n", "two columns 'a'"),
        (pd.DataFrame().to_csv(), "line 1 is no header"),
        ("a,y\n1,0\n2,1\n3x,0\n", "column 'a', row 3: '3x' is not a number.*data.drop"),
        ("a,y\n" + "1,0\n" * 3000 + "oops,1\n", "row 3001: 'oops' is not a number"),
        ("a,y\n1,0\n2,1\n2024-01-02,0\n", "row 3: '2024-01-02' is not a number"),
        ("a,y\n$1,0\n$2,1\n", r"row 1: '\$1' is not a number"),
        ('a,y\n7,0\n"1,234",1\n', "row 2: '1,234' is ambiguous"),
        ("a;y\n7;0\n1.234;1\n", "row 2: '1.234' is ambiguous"),
        ("a\ty\n950\t0\n1.200\t1\n", "row 2: '1.200' is ambiguous"),
        ("a;y\n" + "0,5;0\n" * 600 + "1.5;1\n", "row 601: '1.5' is not a number"),
        ("a;y\n" + "7;0\n" * 600 + "1.234;1\n", "row 601: '1.234' is ambiguous"),
        ("a,y\n01/02/2024,0\n03/02/2024,1\n", "row 1: '01/02/2024' is not a date"),
        ("a,y\n13 Feb 2024,0\n2-Mar-24,1\n", "row 1: '13 Feb 2024' is not a date"),
        ("a,y\n" + "1,0\n" * 3000 + '"2,1\n3,0\n', "quote"),
        ("a,y\n" + "1,0\n" * 50000 + "2\n", "line 50002: '2' has fewer cells"),
        ("a,y\n2024-01-01,0\n2024-01-02,0\nsoon,1\n", "row 3: 'soon' is not a date"),
        ("a,y\n1,0\n-inf,1\n", "row 2: '-inf' is not a number"),
        ("a,y\n1,0\n1e999,1\n", "row 2: .* infinite"),
        ("a,y\n1,0\n2,NA\n", "column 'y', row 2: the target is missing"),
        ("a,y\n1,u\n2,\n", "column 'y', row 2: the target is missing"),
        ("a,y\n1,0\n1,1\n", r"no inputs.*a \(constant\)"),
        ("a,Y\n1,0\n", "no column 'y'; did you mean 'Y'.*a, Y"),
        ("a,y\né,0\n".encode("cp1252"), "data.encoding"),
        (("a,y\n" + "u,0\n" * 9000 + "é,0\n").encode("cp1252"), "line 9002.*data.encoding"),
        ("a,y\n1,0\n".encode("utf-16"), "data.encoding"),
        ("a,y\n1,0\n".encode("utf-16-le"), "data.encoding"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_name_the_cause_and_the_place(content, message):
    with pytest.raises(UsageError, match=message):
        table = read(content)
        table.targets(["y"])
        fit(table)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_a_named_encoding(encoding):
    table = read("größe;y\r\n1;5 €x\r\n2;é\r\n".encode(encoding), encoding=encoding)
    assert (table.header, table.targets(["y"]).tolist()) == (("größe", "y"), ["5 €x", "é"])


@pytest.mark.parametrize("name", ["T.CSV", "it's [1]*.tsv", "t.csv.GZ"])
def test_names_of_files_and_columns_are_taken_as_they_are(name):
    content = b'"x""); --",X,x\n1,2,3\n'
    Path("it's 1.tsv").write_text("other\n0\n")
    table = read(gzip.compress(content) if name.endswith("GZ") else content, name)
    assert table.targets(['x"); --', "X", "x"]).tolist() == [[1, 2, 3]]
    assert tables.is_table(Path(name)) and not tables.is_table(Path("t.npz"))
    assert {path.name for path in Path().iterdir()} == {name, "it's 1.tsv"}


def test_a_glob_is_sorted_and_matched_by_name():
    Path("b.csv").write_text("y;a\n2;u\n;v\n")
    Path("a.csv").write_text("a,y\n1,0.5\n")
    table = tablefiles.read(Path("*.csv"))
    assert fit(table).names == ("a=1", "a=u", "a=v")
    np.testing.assert_array_equal(table.column("y").values, [0.5, 2, NAN])
    with pytest.raises(UsageError, match=r"b\.csv, column 'y', row 2"):
        table.targets(["y"])
    Path("c.csv").write_text("a,b,y\n1,2,3\n")
    with pytest.raises(UsageError, match=r"c\.csv has b"):
        tablefiles.read(Path("*.csv"))
    assert len(tablefiles.read(Path("*.csv"), drop=["b", "unknown"])) == 4
    with pytest.raises(UsageError, match="no file matches"):
        tablefiles.read(Path("*.tsv"))


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_diabetes])
def test_the_command_trains_and_predicts_alike_on_csv_and_parquet(load):
    frame = load(as_frame=True).frame
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    for form in ("csv", "parquet"):
        settings = [f"data.path=t.{form}", "data.target=target", "steps=200", f"workdir={form}"]
        assert train.main(["table", *settings]) == 0
        assert train.main([form, "--predictions", f"{form}.csv"]) == 0
    predicted = pd.read_csv("csv.csv")
    pd.testing.assert_frame_equal(predicted, pd.read_csv("parquet.csv"), check_exact=True)
    held = frame.iloc[predicted["row"]]
    assert np.corrcoef(predicted["target"], held["target"])[0, 1] > 0.5
    by_name = load_run("csv").predict(held[held.columns[::-1]])
    np.testing.assert_allclose(by_name, predicted["target"], 1e-5)


def test_parts_are_in_the_order_of_their_numbers_and_never_the_test_file():
    for number in (1, 10, 2):
        Path(f"p{number}.csv").write_text(f"a,y\n1,{number}\n")
    assert tablefiles.read(Path("p*.csv")).targets(["y"]).tolist() == [1, 2, 10]
    with pytest.raises(UsageError, match="narrow its pattern"):
        data.load(data.DataConfig(path="p*.csv", test_path="p2.csv", target="y"), 0)


def test_targets():
    table = read("a,b,c\n1,2.5,u\n3,4,v\n")
    assert table.targets(["b", "a"]).tolist() == [[2.5, 1], [4, 3]]
    with pytest.raises(UsageError, match=r"set data\.target .*: a, b, c"):
        table.targets([])
    with pytest.raises(UsageError, match=r"'c'.*must be numbers"):
        table.targets(["a", "c"])


def mixed():
    times = pd.to_datetime(["2024-01-02 03:04:05", None, "2020-01-01 00:00:00"])
    return pd.DataFrame(
        {
            "x": [0.1, None, 1e-30],
            "X": np.float32([0.1, 2, 3]),
            "count": pd.array([1, None, 3], "Int64"),
            "flag": [True, False, True],
            "colour": pd.Categorical(["red", None, "NA"]),
            "code": ["007", "12", "3"],
            "time": times,
            "zoned": times.tz_localize("Asia/Tokyo"),
            "day": times.date,
        }
    )


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_diabetes, None])
def test_csv_parquet_and_frames_agree(load):
    frame = load(as_frame=True).frame if load else mixed()
    table = read(frame.to_csv(index=False))
    same(table, read(frame.to_parquet(), "t.parquet"))
    for form in (frame, pa.table(frame), dict(frame.items())):
        same(table, tablefiles.from_frame(form, table.header))
    if load:
        np.testing.assert_array_equal(fit(table, ["target"]).encode(table), load().data)
    else:
        assert table.text_columns == ("colour", "code")


def test_columns_are_fitted_on_the_training_rows_and_matched_by_name(caplog):
    table = read("age,kind,y\n1,1,0\n2,b,0\n9,b,1\nNA,,1\n100,c,0\n")
    columns = Columns.fit(table, np.arange(4), ["y"])
    assert Columns.restore(json.loads(json.dumps(columns.describe()))) == columns
    assert columns.names == ("age", "kind=1", "kind=b")
    assert columns.is_indicator.tolist() == [False, True, True]
    assert columns.report() == [
        "numbers: age",
        "categories: kind (2)",
        "gaps filled: age (1 with 2), kind (1 with b)",
    ]
    assert columns.encode(table)[3:].tolist() == [[2, 0, 1], [100, 0, 0]]
    assert len(caplog.records) == 1 and "['c']" in caplog.text
    other = read("extra,kind,age\n1,1,5\ninf,1,\n", text=columns.text_columns)
    assert columns.encode(other).tolist() == [[5, 1, 0], [2, 1, 0]]
    frame = frame_of({"kind": [1, None], "age": [None, None]}, columns.text_columns)
    assert columns.encode(frame).tolist() == [[2, 1, 0], [2, 0, 1]]
    with pytest.raises(UsageError, match="no column 'age'"):
        columns.encode(frame_of({"kind": ["b"]}))
    with pytest.raises(UsageError, match="column 'age', row 1"):
        columns.encode(frame_of({"kind": ["b"], "age": ["old"]}))


def test_columns_that_say_nothing_or_leak_are_left_out(rng):
    rows = np.arange(600)
    frame = {
        "x": rng.permutation(600),
        "year": rows + 1400,
        "n": rows + 1,
        "userId": rng.permutation(600),
        "name": [f"p{i}" for i in rows],
        "town": [f"t{i // 2}" for i in rows],
        "one": 1,
        "none": None,
        "y": rows // 300,
    }
    columns = Columns.fit(read(pd.DataFrame(frame).to_csv()), rng.permutation(600)[:500], ["y"])
    assert columns.report() == [
        "numbers: x, year",
        "left out: Unnamed: 0 (an index), n (a row counter), userId (identifiers), "
        "name (identifiers), town (over 256 categories), one (constant), none (empty)",
    ]
    alone = read(pd.DataFrame(frame)[["n", "y"]].to_csv())
    assert fit(alone).names == ("n",)


def test_a_wide_table_with_numbers_for_names_has_a_short_report(rng):
    x = rng.normal(size=(3, 200))
    table = read(pd.DataFrame(x).to_csv(index=False))
    np.testing.assert_array_equal(fit(table).encode(table), x)
    assert fit(table).report() == ["numbers: 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11 and 188 more"]


def test_a_saved_index_is_left_out_though_it_repeats():
    parts = pd.concat([pd.DataFrame({"a": [1.5, 2, 4], "y": y}) for y in (0, 1)])
    assert fit(read(parts.to_parquet(), "t.parquet")).names == ("a",)
    read(parts.to_csv())
    assert fit(read(pd.read_csv("t.csv").to_csv())).names == ("a",)


def test_spectra_long_cells_and_partitions():
    header = [str(number) for number in range(4000, 3980, -2)]
    assert read(",".join(header) + "\n" + ",".join("0" * 10)).header == tuple(header)
    assert len(read(f"a,y\n{'x' * 200_000},1\nu,\n")) == 2
    pd.DataFrame({"y": [1, 2], "site": ["u", "v"]}).to_parquet("p", partition_cols=["site"])
    assert tablefiles.read(Path("p/**/*.parquet")).targets(["site"]).tolist() == ["u", "v"]


def test_codes_match_however_they_are_written():
    columns = fit(read("zip,n,y\n01067,4,0\n80331,5,1\n"))
    wanted = [[1, 0, 4], [0, 1, 5]]
    assert columns.encode(read("zip,n\n01067,04\n80331,05\n")).tolist() == wanted
    assert columns.encode(read("zip,n\n01067,04\n80331,NA\n"))[:, 2].tolist() == [4, 4.5]
    frame = pd.DataFrame({"zip": [1067.0, 80331], "n": [4, 5], "other": [1, "mixed"]})
    assert columns.encode(tablefiles.from_frame(frame, ["zip", "n"], ["zip"])).tolist() == wanted


def test_a_run_scores_only_its_held_out_rows_and_predicts_without_targets(rng, capsys):
    frame = pd.DataFrame({"Id": rng.permutation(60) + 100, "a": rng.normal(size=60)})
    frame.assign(y=np.where(frame["a"] > 0, "3+", "2")).to_csv("t.csv", index=False)
    settings = ["data.path=t.csv", "data.target=y", "data.categories=[y]", "steps=40"]
    assert train.main(["table", *settings, "optimizer.lr=0.01", "workdir=run"]) == 0
    assert "classes: 2, 3+" in capsys.readouterr().out
    assert train.main(["run", "--evaluate", "data.test=0.8"]) == 0
    assert "12 test examples" in capsys.readouterr().out
    Path("new.csv").write_text("y,a,Id\n,-2,007\n,,\n?,2,8\n")
    assert train.main(["run", "--predictions", "p.csv", "data.path=new.csv"]) == 0
    assert Path("p.csv").read_text().split() == ["Id,y", "007,2", "8,3+"]


@pytest.mark.parametrize("no, yes", [("false", "true"), ("FALSE", "TRUE")])
def test_a_true_or_false_target_is_predicted_in_its_own_words(rng, capsys, no, yes):
    frame = pd.DataFrame({"a": rng.choice([-1, 1], 60) + rng.random(60) / 9})
    frame.assign(y=np.where(frame["a"] > 0, yes, no)).to_csv("t.csv", index=False)
    settings = ["data.path=t.csv", "data.target=y", "steps=40", "optimizer.lr=0.01"]
    assert train.main(["table", *settings, "workdir=run"]) == 0
    Path("new.csv").write_text("a,y\n1,True\n-1,False\n")
    capsys.readouterr()
    assert train.main(["run", "--predictions", "p.csv", "data.path=new.csv"]) == 0
    assert "test_accuracy 1\n" in capsys.readouterr().out
    assert Path("p.csv").read_text().split() == ["y", yes, no]
    predicted = load_run("run").predict(frame)
    assert predicted.dtype == bool and (predicted == (frame["a"] > 0)).all()


def test_zero_padded_targets_are_numbers_where_numbers_are_wanted():
    def source(**keys):
        return data.load(data.DataConfig(path="t.csv", target="y", **keys), 0).source

    table = read("a,y\n1,007\n4,012\n2,100\n8,012\n")
    Path("u.csv").write_text("a,y\n1,009\n")
    assert source().y_train.tolist() == ["007", "012", "100", "012"]
    assert table.targets(["a", "y"])[0].tolist() == [1, 7]
    amounts = source(task="regression", test_path="u.csv")
    assert (amounts.y_train.tolist(), amounts.y_test.tolist()) == ([7, 12, 100, 12], [9])
    read("a,y\n1,007\n2,NA\n")
    with pytest.raises(UsageError, match="row 2: the target is missing"):
        source(task="regression")
