"""Raw tables for the benchmarks of `learn`, as pandas reads them, and their encoding for the peers."""

from typing import Any, NamedTuple

import numpy as np

from benchmarks.reference_data import reference_files

ADULT = [
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education-num",
    "marital-status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "capital-gain",
    "capital-loss",
    "hours-per-week",
    "native-country",
    "income",
]


class Task(NamedTuple):
    frame: Any
    target: str
    identifiers: tuple[str, ...] = ()
    """The peers are spared these columns. jbn gets them."""
    codes: tuple[str, ...] = ()
    """Whole numbers that the peers are told are labels."""
    num_training: int | None = None
    """The first rows are the official training set. Without one, the table is cross-validated."""


def _read(pattern: str, **options: Any) -> Any:
    import pandas as pd

    if not (paths := reference_files(pattern)):
        raise FileNotFoundError(f"The reference data has no {pattern}.")
    return pd.read_csv(paths[0], **options)


def titanic() -> Task:
    frame = _read("files/data/titanic_train.csv")
    return Task(frame, "Survived", ("PassengerId", "Name", "Ticket", "Cabin"), ("Pclass",))


def adult() -> Task:
    import pandas as pd

    options = {"names": ADULT, "skipinitialspace": True, "na_values": "?"}
    parts = [_read(f"corpus/data/adult-{part}.csv.gz", **options) for part in ("train", "test")]
    frame = pd.concat(parts, ignore_index=True)
    return Task(frame.assign(income=frame["income"].str.rstrip(".")), "income", num_training=len(parts[0]))


def penguins() -> Task:
    return Task(_read("corpus/data/penguins.csv"), "species")


def nhefs() -> Task:
    frame = _read("corpus/data/nhefs.csv").drop(columns=["yrdth", "modth", "dadth"])
    return Task(frame, "death", ("seqn",), ("marital", "education", "alcoholfreq", "alcoholtype", "active", "exercise"))


def headerless(pattern: str) -> Task:
    return Task(_read(pattern, header=None, na_values="?").add_prefix("V"), "V0")


def bundled(name: str) -> Task:
    import sklearn.datasets

    return Task(getattr(sklearn.datasets, f"load_{name}")(as_frame=True).frame, "target")


def columns_by_kind(task: Task, frame: Any) -> tuple[list[str], list[str]]:
    """The numbers and the labels among a frame's columns, as the peers take them."""
    kept = [name for name in frame if name not in task.identifiers]
    typed = [name for name in kept if task.frame[name].dtype.kind in "fi" and name not in task.codes]
    numbers = [name for name in typed if task.frame[name].nunique() > 3]
    return numbers, [name for name in kept if name not in numbers]


class Encoder:
    """Standardised numbers, and labels as indicators or as one code, with NaN for a gap or a new label."""

    def __init__(self, task: Task, frame: Any, *, indicators: bool = True) -> None:
        self.numbers, labels = columns_by_kind(task, frame)
        self.labels = {name: np.sort(frame[name].dropna().unique()) for name in labels}
        self.center, self.spread = frame[self.numbers].mean(), frame[self.numbers].std().replace(0, 1)
        self._indicators = indicators

    def __call__(self, frame: Any) -> np.ndarray:
        blocks = [((frame[self.numbers] - self.center) / self.spread).to_numpy(float)]
        for name, states in self.labels.items():
            matches = np.column_stack([frame[name] == state for state in states])
            cells = matches if self._indicators else matches.argmax(1)[:, None]
            blocks.append(np.where(matches.any(1, keepdims=True), cells, np.nan))
        return np.hstack(blocks)

    def decode(self, cells: np.ndarray) -> dict[str, np.ndarray]:
        numbers = cells[:, : len(self.numbers)] * self.spread.to_numpy() + self.center.to_numpy()
        columns, start = dict(zip(self.numbers, numbers.T, strict=True)), len(self.numbers)
        for name, states in self.labels.items():
            block = cells[:, start : (start := start + (len(states) if self._indicators else 1))]
            columns[name] = states[
                block.argmax(1) if self._indicators else block[:, 0].round().clip(0, len(states) - 1).astype(int)
            ]
        return columns


def blanked(frame: Any, share: float, seed: int, spared: tuple[str, ...] = ()) -> Any:
    """A copy with this share of the cells missing, at random."""
    is_blank = np.random.default_rng(seed).random(frame.shape) < share
    return frame.mask(is_blank & ~frame.columns.isin(spared))
