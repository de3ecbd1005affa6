from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from keepq.services.timetable.series import (
    Series,
    Timing,
    is_expression,
    is_rule_expression,
    is_time_zone,
)


def times(expression, start, count, zone="UTC"):
    due_ms = int(datetime.fromisoformat(start).replace(tzinfo=ZoneInfo(zone)).timestamp() * 1000)
    series, found = Series.new(Timing(expression, zone), due_ms), []
    while len(found) < count and (due_ms := series.next_ms(due_ms)):
        found.append(datetime.fromtimestamp(due_ms / 1000, ZoneInfo(zone)))
    return found


# 1 January 2027 is a Friday.
@pytest.mark.parametrize(
    ("fields", "days"),
    [
        ("? * 1 *", "2027-01-03 2027-01-10"),
        ("? * mon-fri *", "2027-01-01 2027-01-04"),
        ("? * FRI-MON *", "2027-01-01 2027-01-02 2027-01-03 2027-01-04 2027-01-08"),
        ("L * ? *", "2027-01-31 2027-02-28"),
        ("L-2 * ? *", "2027-01-29 2027-02-26"),
        ("LW * ? *", "2027-01-29 2027-02-26 2027-03-31"),
        ("3W * ? *", "2027-01-04 2027-02-03 2027-03-03 2027-04-02"),
        ("1W 5 ? *", "2027-05-03"),
        ("? * L *", "2027-01-02 2027-01-09"),
        ("? * 6L *", "2027-01-29 2027-02-26"),
        ("? * 3#2 *", "2027-01-12 2027-02-09"),
        ("? * 2/2 *", "2027-01-01 2027-01-04 2027-01-06"),
        ("? * MON-FRI/4 *", "2027-01-01 2027-01-04 2027-01-08"),
        ("1 NOV-MAR/2 ? *", "2027-01-01 2027-03-01 2027-11-01"),
        ("1 1 ? */10", "2030-01-01 2040-01-01"),
        ("29 2 ? *", "2028-02-29 2032-02-29"),
        ("? 2 2#5 *", "2044-02-29 2072-02-29"),
    ],
)
def test_the_days_of_a_cron_expression(fields, days):
    found = times(f"cron(0 9 {fields})", "2027-01-01", len(days.split()))
    assert [f"{each:%F %R}" for each in found] == [f"{day} 09:00" for day in days.split()]


@pytest.mark.parametrize("fields", ["30 2 ? *", "* * ? 2020"])
def test_a_cron_expression_may_never_match(fields):
    assert times(f"cron(0 9 {fields})", "2027-01-01", 1) == []


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("cron(30 2 * * ? *)", "2027-03-27", ["27 02:30+0100", "29 02:30+0200"]),
        ("cron(30 2 * * ? *)", "2027-10-31", ["31 02:30+0200", "01 02:30+0100"]),
        ("cron(0 * * * ? *)", "2027-10-31 01:30", ["31 02:00+0200", "31 03:00+0100"]),
        ("cron(0/90 9 * * ? *)", "2027-03-27", ["27 09:00+0100", "28 09:00+0200"]),
        ("rate(1 day)", "2027-03-26 09:00", ["27 09:00+0100", "28 10:00+0200"]),
    ],
)
def test_daylight_saving_skips_a_lost_time_and_repeats_none(expression, start, expected):
    found = times(expression, start, 2, "Europe/Berlin")
    assert [f"{each:%d %R%z}" for each in found] == expected


def test_what_is_an_expression():
    for text in ("rate(1 minute)", "rate(2 days)", "cron(0/5 8-17 ? * 2-6 *)"):
        assert is_expression(text) and is_rule_expression(text), text
    for text in ("rate(1 hours)", "rate(5 minute)", "at(2027-01-31T09:00:00)"):
        assert is_expression(text) and not is_rule_expression(text), text
    for text in (
        *("", "rate(0 minutes)", "rate(5 seconds)", "rate(5 Minutes)", " rate(5 minutes)"),
        *("at(2027-01-31T09:00:00Z)", "at(2027-02-30T09:00:00)", "at(2027-01-31)"),
        *("cron(0 3 * * *)", "cron(0 3 * * * *)", "cron(0 3 ? * ? *)", "cron(60 3 * * ? *)"),
        *("cron(0 3 ? * 0 *)", "cron(0/0 3 * * ? *)", "cron(*-5 3 * * ? *)", "cron(0 3 ? * L-2 *)"),
        *(
            "cron(0 3 * * ? 2200)",
            f"cron({'1/2,' * 55}x 3 * * ? *)",
            f"cron({'1,' * 99}x 3 * * ? *)",
        ),
    ):
        assert not is_expression(text), text


def test_what_is_a_time_zone():
    assert all(map(is_time_zone, ["UTC", "America/Argentina/Salta", "Etc/GMT+5"]))
    assert not any(map(is_time_zone, ["", "Europe", "Mars/Olympus", "localtime", "../UTC"]))
