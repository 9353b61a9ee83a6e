import io

import numpy as np
import pandas as pd
import pytest

import zinflate as zi
from zinflate import InputError

EXAMPLE = {"data": "example:calendar", "subjects": "example:calendar_subjects"}


def table(text):
    return pd.read_csv(io.StringIO(text.replace(" ", "\n")))


def records(frame):
    return frame.to_csv(index=False, float_format="%g", lineterminator=" ").strip()


WINDOWS = table("id,first_day,last_day,arm 1,-3,9,a 2,0,6,b")
USES = table("id,day,drug 1,-2,Heroin 1,0,heroin 1,0,heroin 1,0,opioid 1,8,opioid 1,10,heroin 3,1,heroin")


def test_events_count_distinct_days_inside_windows_and_carry_covariates(caplog):
    assert records(zi.tlfb(USES, subjects=WINDOWS, unions={"any": "heroin,opioid"})) == (
        "id,week,post,days,heroin,opioid,any,arm 1,-1,0,3,1,0,1,a 1,0,1,7,1,1,1,a 1,1,1,3,0,1,1,a 2,0,1,7,0,0,0,b"
    )
    assert "1 subject(s) not in `subjects`: '3'" in caplog.text
    assert "1 report(s) of days outside" in caplog.text


def test_totals_need_a_reported_day_in_the_baseline_too():
    subjects = WINDOWS.assign(rand_day=[-1, 0])
    totals = zi.tlfb(USES, subjects=subjects, keep="heroin", period="total", days="rand_day+1:", baseline=(-28, -1))
    assert records(totals) == "id,days,heroin,base_days,base_heroin,arm 1,10,1,3,1,a"


def test_windows_may_overlap_nest_and_leave_gaps():
    spans = table("id,first_day,last_day 1,8,9 1,0,4 1,1,2 1,3,5")
    assert zi.tlfb(USES, subjects=spans, period=1)["period"].tolist() == [0, 1, 2, 3, 4, 5, 8, 9]


def test_a_month_is_thirty_days():
    diary = pd.DataFrame({"id": 1, "day": range(61), "use": ["no", "yes"] * 30 + ["no"]})
    assert records(zi.tlfb(diary, period="month")) == "id,month,days,use_days 1,0,30,15 1,1,30,15 1,2,1,0"


def test_substances_reported_on_different_days_do_not_share_a_denominator():
    diary = table("id,day,beer,thc 1,0,2,0 1,1,0, 1,2,1, 1,3,0,0 1,7,0,")
    weekly = zi.tlfb(diary, amount="beer,thc", unions={"any": ["beer", "thc"]})
    assert "days" not in weekly
    assert records(weekly[["beer_reported", "beer", "thc_reported", "thc", "any_reported", "any"]]).endswith(
        " 4,2,2,0,3,2 1,0,0,,0,"
    )


def test_a_row_of_no_substance_is_a_reported_day_without_use():
    diary = table("id,day,substance 1,0,none 1,1,thc 1,1,alcohol 1,3,alcohol")
    assert records(zi.tlfb(diary)) == "id,week,days,alcohol,thc 1,0,3,2,1"


def test_a_missing_code_among_events_is_no_report_and_a_blank_is_use_of_unknown_amount():
    uses = table("id,day,substance,amount 1,0,thc,-9 1,1,thc,2 1,8,thc,")
    weekly = zi.tlfb(uses, subjects=WINDOWS, missing=-9, days="0:", covariates=[])
    assert records(weekly) == "id,week,days,thc,thc_amount 1,0,6,1,2 1,1,3,1, 2,0,7,0,0"


def test_cdisc_days_skip_zero_and_use_without_a_dose_has_no_sum():
    su = table("USUBJID,SUTRT,SUOCCUR,SUDOSE,SUSTDY 1,BEER,Y,2,-1 1,BEER,N,,1 1,BEER,,,2 1,BEER,Y,,7 1,BEER,N,,8")
    assert records(zi.tlfb(su)) == "USUBJID,week,post,days,beer,beer_amount 1,-1,0,1,1,2 1,0,1,2,1, 1,1,1,1,0,0"


def test_amounts_in_several_units_are_not_summed():
    uses = table("id,day,drug,amount,unit 1,0,thc,1,joint 1,1,thc,2,grams 1,1,beer,2,cans 1,2,beer,1,can")
    assert [name for name in zi.tlfb(uses, subjects=WINDOWS) if "amount" in name] == ["beer_amount"]


def test_ids_match_after_a_spreadsheet_dropped_their_zeros():
    assert zi.tlfb(USES.assign(id="00" + USES["id"].astype(str)), subjects=WINDOWS)["heroin"].sum() == 2


@pytest.mark.parametrize(("conflicts", "row"), [("max", "1,0,3,2,7"), ("min", "1,0,3,1,2"), ("drop", "1,0,2,1,2")])
def test_disagreeing_reports_are_settled_as_asked(conflicts, row):
    diary = table("id,day,amount 1,0,0 1,1,0 1,1,5 1,2,2 1,2,2 1,2,UNK 1,1,3")
    assert records(zi.tlfb(diary, conflicts=conflicts)).endswith(row)


@pytest.mark.parametrize(
    "written",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d.%m.%Y",
        "%m/%d/%y",
        "%d-%b-%y",
        "%a %B %d, %Y",
        "%Y-%m-%dT23:30:00-05:00",
    ],
)
def test_dates_in_any_usual_form(written):
    dates = pd.date_range("2024-02-25", periods=9).strftime(written)
    diary = pd.DataFrame({"id": 1, "date": dates, "amount": [0, 1, 0] * 3})
    assert records(zi.tlfb(diary, day0="first")).endswith(" 1,0,7,2,2 1,1,2,1,1")


@pytest.mark.parametrize(("order", "weeks"), [("dmy", [0, 4]), ("mdy", [0])])
def test_date_order_decides_dates_that_could_be_either(order, weeks):
    diary = table("id,date,amount 1,01/02/2024,0 1,01/03/2024,1")
    assert zi.tlfb(diary, day0="first", date_order=order)["week"].tolist() == weeks


def test_columns_can_count_forward_from_a_date():
    wide = table("id,start_date,rand_date,d1,d2,d3,d4,d5 1,2024-01-01,2024-01-03,0,1,0,2,0")
    assert records(zi.tlfb(wide)).endswith(" 1,-1,0,2,1,1 1,0,1,3,1,2")


def test_a_real_99_is_accepted_when_declared():
    assert zi.tlfb(table("id,day,amount 1,0,0 1,1,99"), max_amount=99)["amount"].item() == 99


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,day,amount 1,0,0 1,1,2 1,1,3", {}, "subject '1' on day 1: row 2 says 2 and row 3 says 3"),
        ("id,day,used,amount 1,0,N, 1,0,Y, 1,1,Y,2", {}, "row 1 says no use and row 2 says use"),
        ("id,day,used,amount 1,0,N,2", {}, "disagree about use in row 1"),
        ("id,day,used 1,0,1 1,1,2", {}, "not 0 or 1 in row 2"),
        ("id,date,amount 1,01/02/2024,0 1,01/03/2024,1", {"day0": "first"}, "day-first or month-first"),
        ("id,date,amount 1,13/02/2024,0 1,02/14/2024,1", {"day0": "first"}, "'02/14/2024' in row 2"),
        ("id,date,amount 1,2024-02-30,0", {"day0": "first"}, "'2024-02-30' in row 1"),
        ("id,date,amount 1,2024-02-03,0 1,1904-02-04,0", {"day0": "first"}, "mistyped"),
        ("id,date,amount 1,2024-02-03,0", {}, "Give `day0`"),
        ("id,date,amount 1,45325,0", {}, "Give `day0`"),
        ("id,date,day0,amount 1,2024-02-03,2024-02-01,0 1,2024-02-04,2024-02-02,0", {}, "rows 1 and 2"),
        ("id,d1,d2,d3,d4,d5 1,0,0,1,0,0", {}, "numbered 1 to 5"),
        ("id,d-1,d-2,d-3,d-4,d-5 1,0,0,1,0,0", {}, "minus sign"),
        ("id,date,d1,d2,d3,d4,d5 1,2024-02-03,0,0,1,0,0", {"day0": "first"}, "`counting`"),
        ("id,d0,d1,d2,d3,d4 1,,2,,,1", {}, "no zeros"),
        ("id,day,amount 1,0,0 1,1,-99", {}, "-99 in row 2"),
        ("id,day,amount 1,0,0 1,1,-99 1,2,999", {"missing": -99}, "999 in row 3"),
        ("id,day,amount 1,0,0 1,1,1 1,2,9", {}, "9 in row 3"),
        ("id,day,amount 1,0,0 1,1,lots", {}, "'lots' in row 2"),
        ("id,day,amount 1,0,0 1,,2", {}, "'day' is empty in row 2"),
        ("id,day,amount 1,0,0 ,1,2", {}, "'id' is empty in row 2"),
        ("id,day,amount 1,0.5,0", {}, "whole day"),
        ("id,day,amount 1,0,2 1,5,1", {}, "no zeros"),
        ("id,day,drug 1,0,thc 1,5,thc", {"layout": "events"}, "lists use only"),
        ("id,day,drug,howmuch 1,0,thc,0", {"subjects": WINDOWS}, "'howmuch'"),
        ("id,day,drug 1,0,alcohol 1,1,alchol", {"subjects": WINDOWS, "keep": "alcohol"}, "'alchol' in row 2"),
        ("id,day,drug 1,0,alcohol", {"subjects": WINDOWS, "keep": "alcohl"}, "Did you mean 'alcohol'"),
        ("id,day,drug 1,0,arm", {"subjects": WINDOWS}, "called 'arm'"),
        ("id,day,drug 7,0,thc", {"subjects": WINDOWS}, "No subject of the calendar"),
        ("id,day,drug 1,0,thc", {"subjects": WINDOWS.assign(last_day=np.nan)}, "lacks an end"),
        ("id,day,amount 1,0,0", {"days": "5:9"}, "No subject is left"),
        ("id,day,amount 1,0,0", {"period": "weak"}, "Did you mean 'week'"),
        ("name,day,amount 1,0,0", {}, "Give `subject`"),
    ],
)
def test_what_is_ambiguous_or_wrong_gets_a_message(text, options, message):
    with pytest.raises(InputError, match=message):
        zi.tlfb(table(text), **options)


def test_the_plot_shows_unreported_days_apart_from_days_without_use(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr("zinflate.calendars.api.write_plot", lambda figure, path: figures.append(figure))
    diary = table("id,day,amount <b>,0,0 <b>,2,1 <b>,3,0 z,1,4")
    zi.tlfb(diary, plot=tmp_path / "calendar.png", report=tmp_path / "calendar.html")
    panel = figures[0].axes[0]
    assert [label.get_text() for label in panel.get_yticklabels()] == ["z", "<b>"]
    assert panel.images[0].get_array().tolist() == [[0, 2, 0, 0], [1, 0, 2, 1]]
    assert "<td>2</td><td>2</td><td>4</td><td>2</td><td>50.0%</td>" in (tmp_path / "calendar.html").read_text()


def test_the_command_writes_what_python_returns(cli, tmp_path):
    done = cli(
        *("tlfb", EXAMPLE["data"], "--subjects", EXAMPLE["subjects"], "--period", "total", "--days", "0:83"),
        *(
            "--baseline",
            "-28:-1",
            "--union",
            "drugs=cannabis,cocaine",
            "-o",
            "totals.csv",
            "--plot",
            "days.png",
        ),
        cwd=tmp_path,
    )
    assert (done.returncode, done.stdout) == (0, "")
    expected = zi.tlfb(
        **EXAMPLE, period="total", days=(0, 83), baseline=(-28, -1), unions={"drugs": "cannabis,cocaine"}
    )
    pd.testing.assert_frame_equal(zi.read(tmp_path / "totals.csv"), expected)
    assert (tmp_path / "days.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_prints_csv_names_its_options_and_spares_its_input(cli, tmp_path):
    (tmp_path / "in.csv").write_text("id,day,amount\n007,0,0\n007,1,99\n")
    assert cli("tlfb", "in.csv", "--missing", "-9,99", cwd=tmp_path).stdout.endswith("\n007,0,1,0,0\n")
    for extra, message in [((), "--max-amount"), (("-o", "in.csv"), "overwrite")]:
        done = cli("tlfb", "in.csv", *extra, cwd=tmp_path)
        assert (done.returncode, message in done.stderr) == (2, True)
