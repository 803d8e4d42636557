from bench.gpu_check.jobs import Result
from bench.gpu_check.report import Report


def test_the_table_joins_the_parts_of_separate_runs_and_leaves_rehearsals_out(tmp_path):
    times = {"kfuse": 100.0, "eager": 400.0, "inductor": 125.0, "copy": 90.0}
    timed = Result("gelu", "passed", {"rows": 8, "bytes": 270_000_000, "gpu_microseconds": times})
    slower = Result("norm", "passed", {**timed.figures, "gpu_microseconds": times | {"kfuse": 400}})
    Report(tmp_path, {"card": "A"}, False).save("timing", [timed, slower, Result("rope")])
    Report(tmp_path, {"card": "none"}, True).save("timing", [Result("rehearsed")])
    Report(tmp_path, {"card": "B"}, False).save("tests", [Result("all", "passed", {"passed": 3})])

    assert (tmp_path / "gpu-table.txt").read_text().splitlines() == [
        "card B",
        "",
        "## tests",
        "job  outcome  passed",
        "all  passed   3",
        "",
        "card A",
        "",
        "## timing",
        (
            "job                  outcome  kfuse us  eager us  inductor us  copy us  kfuse GB/s  "
            "of copy  vs inductor"
        ),
        (
            "gelu                 passed   100.0     400.0     125.0        90.0     2700        "
            "90%      1.25x"
        ),
        (
            "norm                 passed   400.0     400.0     125.0        90.0     675         "
            "22%      0.31x"
        ),
        "rope                 not run",
        f"{'geometric mean of 2':84}45%      0.62x",
        "",
    ]


def test_a_whole_job_is_set_against_inductor(tmp_path):
    figures = {"gpu_ms": {"kfuse": 8, "inductor": 10}, "peak_mb": {"kfuse": 30, "inductor": 20}}
    Report(tmp_path, {"card": "A"}, False).save("scoreboard", [Result("bert", "passed", figures)])
    *_, titles, row, _ = (tmp_path / "gpu-table.txt").read_text().splitlines()
    assert titles.split("  ")[-2:] == ["inductor peak mb", "vs inductor"]
    assert row.split() == ["bert", "passed", "8.00", "10.00", "30", "20", "1.25x"]
