"""The regular grid on which a column of times lies. In each function, `series` numbers the series of each row."""

import contextlib
import datetime
import itertools
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from jbn._arrays import Host
from jbn._errors import ArgumentError, EvidenceError, listing
from jbn._model.variables import as_number, is_missing

_QUARTER = re.compile(r"(\d{4})([- ]?Q)([1-4])")
_ISO = re.compile(r"\d{4}-(0[1-9]|1[0-2])($|-\d\d)|\d{8}T")
_DATE_FORMS = [
    *(x.replace("Y", year) for x in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%Y", "%b-%Y") for year in "Yy"),
    *("%d-%m-%Y", "%m-%d-%Y", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y/%m", "%m/%Y"),
    *(x.replace("b", month) for x in ("%d %b %Y", "%b %d, %Y", "%b %Y") for month in "bB"),
]
_CLOCK_FORMS = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
_PERIODS_IN_A_YEAR = {"half": 2, "semester": 2, "quarter": 4, "qtr": 4, "q": 4, "month": 12}
_CLOCK_UNITS = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds", "ms": "milliseconds"}
_COARSEST = 3
"""If no two times are within so many steps of each other, their common divisor is a coincidence and not a grid."""
_ODDS = 100
"""A step of s > 1 units is taken on trust if s to the power of the gaps after the first is at least this."""
_BUSINESS_GAPS = 7
"""Fewer gaps than this can easily miss the weekends by chance."""
_ROUNDING = 0.05
"""How far a float may be from its grid, in steps. Fractions of a year are often written with few digits."""
_HOLIDAYS = 4
"""How many days a monthly date may be from its usual place."""
_SERIAL_DATES = 18_264, 73_051
"""The numbers that a spreadsheet has for the days from 1950 to 2100."""
_HOUR, _DAY, _MONTH = np.timedelta64(1, "h"), np.timedelta64(1, "D"), np.timedelta64(1, "M")


class Grid(NamedTuple):
    steps: Host
    """Each row's step, from 0 at the first time of its series."""
    at: Callable[[Host, Host], Any]
    """The times of some steps, given their series and their numbers."""
    guess: str = ""
    """The length of a step, in words, if the times are too few to rule out a shorter one."""
    jump: str = ""
    """Two neighbouring times, if the numbers seem to spell a calendar that is not known here."""

    def then(self, convert: Callable[[Any], Any]) -> "Grid":
        return self._replace(at=lambda series, steps: convert(self.at(series, steps)))


class _IrregularError(Exception):
    pass


class RepeatedTimeError(Exception):
    """Its arguments are two rows of one series that have the same time."""


def grid_of(columns: dict[Any, Any], series: Host) -> Grid:
    """`Grid.at` gives a list of Python values for each of these columns."""
    cells = {name: _cells(name, column) for name, column in columns.items()}
    try:
        if len(cells) > 1:
            return _of_fields(cells, series)
        return _of_column(next(iter(cells.values())), series).then(lambda times: [times])
    except _IrregularError:
        first = next(iter(cells.values()))
        are_serial = first.dtype.kind in "iuf" and _between(first, *_SERIAL_DATES)
        serial = " If they are a spreadsheet's dates, format them as dates." if are_serial else ""
        raise EvidenceError(
            f"The times in {listing([*columns])} lie on no regular grid. Round them to one, or to take the rows of "
            f"each series as consecutive steps, sort them and leave out `time`.{serial}"
        ) from None
    except (ValueError, TypeError, OverflowError) as error:
        if isinstance(error, EvidenceError | ArgumentError):
            raise
        raise EvidenceError(
            f"The times in {listing([*columns])} must be of one kind: numbers, dates, timestamps, periods, or ISO text "
            f"such as '2024-03-31' ({error})."
        ) from None


def with_parts_of_year(name: Any, headers: Iterable[Any]) -> list[Any]:
    """A column, and if it is of years, the others that `time` can take after it."""
    spelled = {str(x).lower(): x for x in headers}
    if str(name).lower() not in ("year", "yr"):
        return [name]
    if "month" in spelled:
        return [name, *(spelled[x] for x in ("month", "day") if x in spelled)]
    return [name, *[spelled[x] for x in _PERIODS_IN_A_YEAR if x in spelled][-1:]]


def time_ranks(column: Any) -> Host:
    """Each row's place among the distinct times, or -1 if it has none. Labels such as "May" rank as they first come."""
    cells, empty = _cells_and_gaps(column)
    distinct, firsts, places = np.unique(cells[~empty], return_index=True, return_inverse=True)
    if len(distinct) and isinstance(distinct[0], str):
        if all(as_number(x) is not None for x in distinct):
            places = np.unique(distinct.astype(float), return_inverse=True)[1][places]
        elif not _ISO.match(distinct[0]):
            try:
                places = grid_of({"": distinct}, np.zeros(len(distinct), int)).steps[places]
            except (EvidenceError, RepeatedTimeError):
                places = firsts[places]
    ranks = np.full(len(cells), -1)
    ranks[~empty] = places
    return ranks


def _cells(name: object, column: Any) -> Host:
    cells, empty = _cells_and_gaps(column)
    if empty.any():
        raise EvidenceError(f"{name!r} has no time in row {empty.argmax()}. Fill it in, or drop the row.")
    return cells


def _cells_and_gaps(column: Any) -> tuple[Host, Host]:
    if nw.dependencies.is_pandas_series(column):
        column = column.to_numpy()
    elif not isinstance(column, np.ndarray):
        column = nw.from_native(column, series_only=True)
        is_plain = not (getattr(column.dtype, "time_zone", None) or column.null_count())
        column = column.to_numpy() if is_plain else np.array(column.to_list(), object)
    empty = np.array([*map(is_missing, column)]) if column.dtype.kind in "OUT" else ~np.isfinite(column)
    return np.asarray(column), empty


def _of_column(cells: Host, series: Host) -> Grid:
    if cells.dtype.kind in "iuf":
        return _of_numbers(cells, series).then(np.ndarray.tolist)
    if cells.dtype.kind == "M":
        return _of_timestamps(cells, cells, series, None)
    if cells.dtype.kind == "m":
        return _of_clock(cells, series).then(lambda x: x.astype(cells.dtype).astype("m8[us]").tolist())
    values, first = cells.tolist(), cells[0]
    if all(isinstance(x, str) for x in values):
        return _of_text([x.strip() for x in values], series)
    if all(isinstance(x, datetime.datetime) for x in values):
        return _of_datetimes(values, series)
    if all(isinstance(x, datetime.date | np.datetime64) for x in values):
        return _of_column(np.array(values, "datetime64"), series)
    if all(hasattr(x, "ordinal") and x.freq == first.freq for x in values):  # the periods of pandas
        periods = _even(np.array([x.ordinal for x in values]), series, first.freq.n)
        return periods.then(lambda ordinals: [type(first)(ordinal=x, freq=first.freq) for x in ordinals.tolist()])
    if any(isinstance(x, str | bool) or as_number(x) is None for x in values):
        raise TypeError(f"they hold {listing(sorted({type(x).__name__ for x in values}))}")
    return _of_column(np.array(values, int if all(isinstance(x, int) for x in values) else float), series)


def _of_text(values: list[str], series: Host) -> Grid:
    if all(as_number(x) is not None for x in values):
        return _of_numbers(np.array(values, float), series).then(lambda times: [f"{x:.15g}" for x in times])
    if _QUARTER.fullmatch(values[0]) and all(quarters := [*map(_QUARTER.fullmatch, values)]):
        numbers, mark = np.array([4 * int(x[1]) + int(x[3]) - 1 for x in quarters if x]), values[0][4:-1]
        grid = _even(numbers, series, unit="quarters")
        return grid.then(lambda times: [f"{x // 4}{mark}{x % 4 + 1}" for x in times])
    if not _ISO.match(values[0]) and (written := _of_written_dates(values, series)):
        return written
    if max(map(len, values)) > len("2024-03-31"):
        grid = _of_datetimes([*map(datetime.datetime.fromisoformat, values)], series)
        return grid.then(lambda times: [x.isoformat(" " if " " in values[0] else "T") for x in times])
    dates = np.array(values, "datetime64")
    return _of_column(dates, series).then(lambda times: np.array(times, dates.dtype).astype(str).tolist())


def _of_written_dates(values: list[str], series: Host) -> Grid | None:
    """Dates that are not ISO. If both day and month may come first, one order must leave far fewer gaps."""
    by_dates, errors = dict[tuple[datetime.datetime, ...], Grid](), list[Exception]()
    for form in _forms(values[0]):
        try:
            parsed = {x: datetime.datetime.strptime(x, form) for x in set(values)}
            grid = _of_datetimes([parsed[x] for x in values], series).then(partial(_written, form))
            by_dates.setdefault(tuple(parsed.values()), grid)
        except (ValueError, _IrregularError) as error:
            errors.append(error)
    if errors and not by_dates:
        raise errors[0]
    readings = sorted(by_dates.values(), key=lambda grid: grid.steps.max())
    if len(readings) > 1 and 2 * readings[0].steps.max() >= readings[1].steps.max() > 0:
        raise EvidenceError(
            f"In dates such as {values[0]!r}, either the day or the month may come first. Write them as '2024-03-31'."
        )
    return readings[0] if readings else None


def _written(form: str, times: list[datetime.datetime]) -> list[str]:
    return [x.strftime(form) for x in times]


def _forms(text: str) -> list[str]:
    """The formats of `strptime` that fit a text."""
    forms = []
    for date, clock in itertools.product(_DATE_FORMS, _CLOCK_FORMS):
        with contextlib.suppress(ValueError):
            datetime.datetime.strptime(text, date + clock)
            forms.append(date + clock)
    return forms


def is_date(cell: object) -> bool:
    """Whether a cell is a date, a timestamp or a period, or text that spells one."""
    if isinstance(cell, str):
        text = cell.strip()
        return bool(_QUARTER.fullmatch(text) or _ISO.match(text) or (text[-1:] in "0123456789M" and _forms(text)))
    return isinstance(cell, datetime.date | np.datetime64) or hasattr(cell, "ordinal")


def _of_datetimes(values: list[datetime.datetime], series: Host) -> Grid:
    wall = np.array([x.replace(tzinfo=None) for x in values], "M8[us]")
    offsets = np.array([x.utcoffset() or datetime.timedelta() for x in values], "m8[us]")
    return _of_timestamps(wall, wall - offsets, series, max(values).tzinfo)


def _of_numbers(numbers: Host, series: Host) -> Grid:
    if not np.isfinite(numbers).all():
        raise ValueError("one is not finite")
    if numbers.dtype.kind != "f" or ((numbers % 1 == 0) & (abs(numbers) < 2.0**62)).all():
        return _of_integers(numbers.astype(np.int64), series)
    numbers = numbers.astype(float)
    gaps, origins, step = _distinct_gaps(numbers, series), _least(numbers, series), 1.0
    if gaps.size:
        step = gaps[gaps < 1.5 * gaps.min()].mean()
        step = gaps.sum() / np.rint(gaps / step).sum()
    steps = (numbers - origins[series]) / step
    if abs(steps - np.rint(steps)).max() > _ROUNDING or steps.max() > 2.0**52:
        raise _IrregularError
    guess = f"{step:g}" if gaps.size == 1 else ""
    jump = _jump(numbers, series, step, 1)
    return Grid(np.rint(steps).astype(np.int64), lambda series, steps: origins[series] + steps * step, guess, jump)


def _of_integers(numbers: Host, series: Host) -> Grid:
    """Numbers that all spell quarters (20241), months (202403), weeks (202452) or dates (20240331) are those."""
    for unit, count, name in ((10, 4, "quarters"), (100, 12, "months")):
        years, periods = np.divmod(numbers, unit)
        if _between(years, *((1000, 2999) if np.ptp(years) else (1900, 2199))) and _between(periods, 1, count):
            grid = _even(years * count + periods - 1, series, unit=name)
            return grid.then(lambda x, unit=unit, count=count: x // count * unit + x % count + 1)  # type: ignore[misc]
    if weekly := _of_weeks(numbers, series):
        return weekly
    years, months, days = numbers // 10_000, numbers // 100 % 100, numbers % 100
    if _between(years, 1000, 2999) and (dates := _dates(years, months, days)) is not None:
        _distinct_gaps(numbers, series)
        return _of_dates(dates, series).then(lambda x: np.array([10_000, 100, 1]) @ _fields(x))
    return _even(numbers, series)._replace(jump=_jump(numbers, series, 1, 100) or _jump(numbers, series, 1, 1000))


def _jump(numbers: Host, series: Host, step: float, unit: int) -> str:
    """`Grid.jump`. Such numbers leap to the start of each new `unit`, as from 1959.4 to 1960.1 or from 2312 to 2401."""
    order = np.lexsort((numbers, series))
    before, after = (numbers[x][np.diff(series[order]) == 0] for x in (order[:-1], order[1:]))
    is_new = before // unit != after // unit
    leaps = (after - before > max(0.3 * unit, 1.5 * step)) & (after % unit < 1.5 * step)
    if numbers.max() < 1000 or not is_new.any() or is_new.mean() > 0.5 or not leaps[is_new].all():
        return ""
    return f"from {before[is_new][0]} to {after[is_new][0]}"


def _of_weeks(numbers: Host, series: Host) -> Grid | None:
    """ISO weeks, such as 202452. None if the numbers are not."""
    years, weeks = np.divmod(numbers, 100)
    if not (_between(years, 1900, 2199) and _between(weeks, 0, 53) and np.ptp(weeks)):
        return None

    def spelled(since_1970: Host) -> Host:
        thursdays = (7 * since_1970).astype("M8[D]")  # a week is of the year that its Thursday is in
        return np.asarray(100 * _fields(thursdays)[0] + (thursdays - thursdays.astype("M8[Y]")).astype(int) // 7 + 1)

    since_1970 = ((years - 1970).astype("M8[Y]").astype("M8[D]").astype(np.int64) + 6) // 7 + weeks - 1
    if not (wrong := spelled(since_1970) != numbers).any():
        return _even(since_1970, series, unit="weeks").then(spelled)
    if np.ptp(years) and (_gaps(numbers, series) == 1).any():
        raise EvidenceError(
            f"The times look like years and weeks, but {numbers[wrong.argmax()]} is no ISO week. Give a date for each "
            "week, or number the steps from 0."
        )
    return None


def _of_fields(cells: dict[Any, Host], series: Host) -> Grid:
    """A year and a part of it. The values cannot show how many parts a year has, so the name must."""
    parts = [str(name).lower() for name in cells][1:]
    if parts != ["month", "day"] and not (len(parts) == 1 and parts[0] in _PERIODS_IN_A_YEAR):
        raise ArgumentError(
            f"Several columns of `time` must be a year and then 'half', 'quarter', 'month', or 'month' and 'day', not "
            f"{listing([*cells])}. Join them into one column of dates or of step numbers."
        )
    numbers, count = np.array([*cells.values()], float), _PERIODS_IN_A_YEAR[parts[0]]
    if (numbers % 1).any() or not _between(numbers[1], 1, count):
        raise EvidenceError(f"{listing([*cells])} must hold whole numbers, with the {parts[0]} from 1 to {count}.")
    years, periods, *days = numbers.astype(np.int64)
    if not days:
        grid = _even(years * count + periods - 1, series, unit={2: "halves", 4: "quarters", 12: "months"}[count])
        return grid.then(lambda x: [(x // count).tolist(), (x % count + 1).tolist()])
    if (dates := _dates(years, periods, days[0])) is None:
        raise EvidenceError(f"Some row of {listing([*cells])} is no date.")
    _distinct_gaps(dates.astype(np.int64), series)
    return _of_dates(dates, series).then(lambda x: _fields(x).tolist())


def _of_timestamps(wall: Host, universal: Host, series: Host, zone: Any) -> Grid:
    """`wall` is what the clock shows, and `universal` the same in UTC."""
    if np.datetime_data(wall.dtype)[0] in "YMWD":
        _distinct_gaps(wall.astype(np.int64), series)
        return _of_dates(wall.astype("M8[D]"), series).then(np.ndarray.tolist)
    _distinct_gaps(universal.astype(np.int64), series)

    def from_wall(times: Host) -> list[datetime.datetime]:
        localize = getattr(zone, "localize", lambda x: x.replace(tzinfo=zone))
        return [*map(localize, times.astype(wall.dtype).astype("M8[us]").tolist())]

    def from_universal(times: Host) -> list[datetime.datetime]:
        naive = times.astype(wall.dtype).astype("M8[us]").tolist()
        return [x.replace(tzinfo=datetime.UTC).astimezone(zone) for x in naive] if zone else [*naive]

    starts = _least(wall, series)
    days, first_days = np.rint((wall - starts[series]) / _DAY).astype(int), starts.astype("M8[D]")
    drift = abs(wall - starts[series] - days * _DAY)  # a change of clocks moves a day by an hour
    if ((drift == 0 * _HOUR) | (drift == _HOUR)).all() and _gaps(days, series).all():
        daily = _of_dates(first_days[series] + days * _DAY, series)
        return daily._replace(at=lambda series, k: from_wall(daily.at(series, k) + (starts - first_days)[series]))
    grids = []
    for times, convert in ((universal, from_universal), (wall, from_wall)):
        with contextlib.suppress(_IrregularError, RepeatedTimeError):
            grids.append(_of_clock(times, series).then(convert))
    if not grids:
        raise _IrregularError
    # The clock wins only with a coarser step, as when readings at 0, 6, 12 and 18 o'clock go through a change of it.
    return grids[-1] if 1.5 * grids[-1].steps.max() < grids[0].steps.max() else grids[0]


def _of_clock(times: Host, series: Host) -> Grid:
    """Timestamps or durations, as integers. A step counts in the largest unit that divides it."""
    numbers = times.astype(np.int64)
    grid, gaps, tick = _even(numbers, series), _gaps(numbers, series), np.datetime_data(times.dtype)[0]
    step = np.array(np.gcd.reduce(gaps), f"m8[{tick}]")
    for unit, name in () if tick in "YM" else _CLOCK_UNITS.items():
        if (whole := step.astype(f"m8[{unit}]")) == step:
            return grid._replace(guess=_guess(int(whole.astype(np.int64)), gaps, name))
    return grid


def _of_dates(dates: Host, series: Host) -> Grid:
    """Months or multiples of them, or else business days, or else days or multiples of them."""
    days, months = dates.astype(np.int64), dates.astype("M8[M]")
    gaps, usual_days = _gaps(days, series), -_least(-_fields(dates)[2], series)

    def same_day(series: Host, months: Host) -> Host:
        return np.asarray(np.minimum(months + (usual_days[series] - 1) * _DAY, last_day(series, months)))

    def last_day(_: Host, months: Host) -> Host:
        return np.asarray(months + _MONTH - _DAY)

    def first_business_day(_: Host, months: Host) -> Host:
        return np.busday_offset(months.astype("M8[D]"), 0, "forward")

    def last_business_day(series: Host, months: Host) -> Host:
        return np.busday_offset(last_day(series, months), 0, "backward")

    if gaps.size and _gaps(months.astype(np.int64), series).all():
        rules = last_day, same_day, first_business_day, last_business_day
        errors = [abs(rule(series, months) - dates).max() / _DAY for rule in rules]
        if min(errors) <= (_HOLIDAYS if (gaps % gaps.min()).any() else 0):
            grid, rule = _even(months.astype(np.int64), series, unit="months"), rules[int(np.argmin(errors))]
            if gaps.size == 1 and rule is same_day and usual_days.max() > 1:
                grid = grid._replace(guess=grid.guess or "a month")
            return grid._replace(at=lambda series, steps: rule(series, grid.at(series, steps).astype("M8[M]")))
    weeks = (days + 3) // 7  # day 0 is a Thursday
    if np.is_busday(dates).all() and _gaps(weeks, series).any():
        monday = np.datetime64("1970-01-05")
        if _gaps(working := np.busday_count(monday, dates), series).min() == 1:
            grid = _even(working, series)._replace(guess="a business day" if gaps.size < _BUSINESS_GAPS else "")
            return grid.then(lambda x: np.busday_offset(monday, x))
    return _even(days, series, unit="days").then(lambda x: x.astype("M8[D]"))


def _even(numbers: Host, series: Host, step: int | None = None, unit: str = "") -> Grid:
    """The step is by default the greatest common divisor of the gaps."""
    gaps, origins = _distinct_gaps(numbers, series), _least(numbers, series)
    size = step or int(np.gcd.reduce(gaps)) or 1
    if (gaps % size).any() or (gaps < 0).any() or (step is None and gaps.size and gaps.min() > _COARSEST * size):
        raise _IrregularError
    guess = "" if step else _guess(size, gaps, unit)
    return Grid((numbers - origins[series]) // size, lambda series, steps: origins[series] + steps * size, guess)


def _guess(size: int, gaps: Host, unit: str) -> str:
    """`Grid.guess`. The first gap proposes a size, and each other is a multiple of it by chance once in `size`."""
    return f"{size} {unit}".strip() if size > 1 and size ** min(gaps.size - 1, _ODDS) < _ODDS else ""


def _gaps(numbers: Host, series: Host) -> Host:
    """The differences between neighbouring times of a series."""
    order = np.lexsort((numbers, series))
    return np.asarray(np.diff(numbers[order])[np.diff(series[order]) == 0])


def _distinct_gaps(numbers: Host, series: Host) -> Host:
    if not (gaps := _gaps(numbers, series)).all():
        order = np.lexsort((numbers, series))
        place = ((np.diff(numbers[order]) == 0) & (np.diff(series[order]) == 0)).argmax()
        raise RepeatedTimeError(*order[place : place + 2].tolist())
    return gaps


def _least(numbers: Host, series: Host) -> Host:
    """`[series]`."""
    order = np.lexsort((numbers, series))
    return np.asarray(numbers[order][np.diff(series[order], prepend=-1) > 0])


def _between(numbers: Host, low: int, high: int) -> bool:
    return bool(low <= numbers.min() and numbers.max() <= high)


def _dates(years: Host, months: Host, days: Host) -> Host | None:
    dates = (12 * (years - 1970) + months - 1).astype("M8[M]") + (days - 1) * _DAY
    return dates if (_fields(dates) == [years, months, days]).all() else None


def _fields(dates: Host) -> Host:
    """`[year, month, day]`."""
    months = dates.astype("M8[M]")
    return np.stack([months.astype(int) // 12 + 1970, months.astype(int) % 12 + 1, (dates - months).astype(int) + 1])
