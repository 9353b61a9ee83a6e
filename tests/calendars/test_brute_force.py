"""Random calendars, written in each layout, against a loop over their days."""

from collections import defaultdict

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import zinflate as zi

DAYS = range(-9, 12)
PERIODS = st.sampled_from([1, 3, 7])
# (subject, day) -> amount, for the reported days only
CALENDARS = st.dictionaries(
    st.tuples(st.sampled_from(["01", "02", "10"]), st.sampled_from(DAYS)),
    st.sampled_from([0, 0, 1, 2.5, 6]),
    min_size=1,
)
DAY0 = {"01": pd.Timestamp("2024-02-25"), "02": pd.Timestamp("2023-12-30"), "10": pd.Timestamp("1969-12-31")}


def by_loop(calendar, length):
    sums = defaultdict(lambda: [0, 0, 0])
    for (subject, day), amount in calendar.items():
        row = sums[subject, day // length]
        row[:] = row[0] + 1, row[1] + (amount > 0), row[2] + amount
    return [[*key, *row] for key, row in sorted(sums.items())]


def rows(table):
    return table.drop(columns="post", errors="ignore").to_numpy().tolist()


def date(subject, day):
    return f"{DAY0[subject] + pd.Timedelta(days=day):%d%b%Y}".upper()


@settings(max_examples=30)
@given(CALENDARS, PERIODS)
def test_a_diary_with_repeated_rows(calendar, length):
    listed = [(who, date(who, day), DAY0[who], amount) for (who, day), amount in calendar.items()]
    diary = pd.DataFrame(listed + listed[::2], columns=["id", "date", "rand_date", "drinks"])
    assert rows(zi.tlfb(diary, period=length, layout="days")) == by_loop(calendar, length)


@settings(max_examples=30)
@given(CALENDARS, PERIODS)
def test_a_row_a_person(calendar, length):
    people = [{"id": who} | {f"d{day + 10}": calendar.get((who, day), -9) for day in DAYS} for who in DAY0]
    wide = pd.DataFrame(people).sort_index(axis=1)
    assert rows(zi.tlfb(wide, period=length, day0=10, missing=-9, layout="days")) == by_loop(calendar, length)


@settings(max_examples=30)
@given(CALENDARS, PERIODS)
def test_overlapping_visits_that_count_back(calendar, length):
    visits = pd.DataFrame(
        {"id": who, "visit_date": date(who, visit)}
        | {f"tlfb_{back}": calendar.get((who, visit - back), "UNK") for back in range(1, 10)}
        for who in DAY0
        for visit in (0, 5, 12)
    )
    assert rows(zi.tlfb(visits, period=length, day0="first", layout="days")) == by_loop(calendar, length)


@settings(max_examples=30)
@given(CALENDARS, PERIODS)
def test_events_split_over_rows_and_some_outside_the_windows(calendar, length):
    windows = pd.DataFrame([(who, day, day) for who, day in calendar], columns=["id", "first_day", "last_day"])
    halves = [(who, day, amount / 2) for (who, day), amount in calendar.items() if amount]
    outside = [(who, 40, 1) for who, _ in calendar]
    events = pd.DataFrame(halves + outside + halves, columns=["id", "day", "amount"])
    assert rows(zi.tlfb(events, subjects=windows, period=length)) == by_loop(calendar, length)
