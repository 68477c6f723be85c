"""The format of the UAI inference competitions. Variables and states have no names there, only numbers."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from jbn._arrays import Host
from jbn._cpd import Table
from jbn._errors import ArgumentError, FormatError, ModelError
from jbn._io.conventions import Conventions
from jbn._io.limits import MAX_ENTRIES, MAX_PARENTS
from jbn._io.nodes import check_dtype, first_parent_slowest, nodes_of, numbers_of, rows_text
from jbn._io.scanner import at_line
from jbn._model import MarkovNetwork, Network, Node, Scopes, domain_of, from_tables, network, tables_of
from jbn._model.variables import MISSING, Domain, intern_domain

_ROUNDING = 5e-5
"""The rounding allowed for each entry. A BAYES file with a row further from 1 is read as a Markov network."""
_MAX_STATES = 2**20
"""The limit on the states of all variables together."""


class _Tokens:
    def __init__(self, text: str, source: str) -> None:
        self._text, self._source = text, source
        self._words, self._next = text.split(), 0

    @property
    def left(self) -> int:
        return len(self._words) - self._next

    def fault(self, problem: str, back: int = 1) -> FormatError:
        words = (word.start() for i, word in enumerate(re.finditer(r"\S+", self._text)) if i == self._next - back)
        return at_line(self._source, self._text.count("\n", 0, next(words, 0)) + 1, f"{problem}.")

    def take(self, count: int, what: str) -> list[str]:
        if count > self.left:
            self._next = len(self._words)
            raise self.fault(f"the file ends before {what}, so it may be cut short")
        self._next += count
        return self._words[self._next - count : self._next]

    def whole(self, what: str, least: int, most: int) -> int:
        [word] = self.take(1, what)
        if not re.fullmatch("[0-9]{1,18}", word) or not least <= int(word) <= most:
            wanted = f"from {least:,} to {most:,}" if least < most else f"{most:,}"
            raise self.fault(f"{what} must be {wanted}, not {word[:40]!r}")
        return int(word)

    def numbers(self, count: int, what: str) -> Host:
        words, values = self.take(count, f"the end of {what}"), np.full(count, np.nan)
        for i, word in enumerate(words):
            try:
                values[i] = float(word)
            except ValueError:
                break
        if (bad := ~((values >= 0) & (values < np.inf))).any():
            problem = f"{what} holds {words[bad.argmax()][:40]!r}, where it needs a finite number that is not negative"
            raise self.fault(problem, count - int(bad.argmax()))
        return values

    def finish(self) -> None:
        if self.left:
            raise self.fault(f"{self._words[self._next][:40]!r} comes after the end", 0)


def parse_uai(text: str, source: str, conventions: Conventions) -> Network | MarkovNetwork:
    tokens = _Tokens(re.sub("#.*", "", text), source)
    [kind] = tokens.take(1, "the word MARKOV or BAYES")
    if kind.upper() not in ("MARKOV", "BAYES"):
        raise tokens.fault(f"a UAI model starts with MARKOV or BAYES, not {kind[:40]!r}")
    count, sizes, states = tokens.whole("the number of variables", 1, _MAX_STATES), list[int](), 0
    for v in range(count):
        sizes.append(tokens.whole(f"the number of states of variable {v}", 1, _MAX_STATES - states))
        states += sizes[-1]
    scopes = tuple(_scope(tokens, i, count) for i in range(tokens.whole("the number of factors", 1, MAX_ENTRIES)))
    shapes = [[sizes[v] for v in scope] for scope in scopes]
    if sum(map(math.prod, shapes)) > MAX_ENTRIES:
        raise tokens.fault(f"the tables have more than the limit of {MAX_ENTRIES:,} entries")
    tables = []
    for i, shape in enumerate(shapes):
        length = tokens.whole(f"the number of entries of factor {i}", math.prod(shape), math.prod(shape))
        tables.append(tokens.numbers(length, f"factor {i}").reshape(shape))
    tokens.finish()
    domain = intern_domain(tuple(map(str, range(count))), tuple(tuple(map(str, range(size))) for size in sizes))
    is_bayes, wide = kind.upper() == "BAYES", [scope[-1] for scope in scopes if len(scope) > 2]
    if is_bayes and wide and "#" in text and conventions.first_parent_fastest is None:
        raise FormatError(
            f"{source} has # comments, as aGrUM writes them. aGrUM lists a table with the first parent fastest, "
            f"against the format, so that of variable {wide[0]} could be misread. Read it with "
            "first_parent_fastest=True if pyAgrum saved it. Use False if another tool did, or if pyAgrum had loaded "
            "the network from another tool's UAI file."
        )
    if is_bayes and not text[-1].isspace() and _only_last_row_is_off(tables):
        raise tokens.fault(
            "the file seems cut short inside its last number, since only the last row does not sum to 1. "
            "If it is whole, end it with a line break"
        )
    if conventions.first_parent_fastest:
        if not is_bayes:
            raise ArgumentError(f"first_parent_fastest=True is for BAYES files, and {source} is MARKOV. Leave it out.")
        tables = [first_parent_slowest(table) if table.ndim else table for table in tables]
    try:
        return (is_bayes and _directed(domain, scopes, tables)) or from_tables(domain, scopes, tables)
    except ModelError as error:
        raise FormatError(f"{source}: {error}") from None


def _scope(tokens: _Tokens, number: int, count: int) -> tuple[int, ...]:
    length = tokens.whole(f"the number of variables of factor {number}", 0, MAX_PARENTS + 1)
    scope = tuple(tokens.whole(f"a variable of factor {number}", 0, count - 1) for _ in range(length))
    if len(set(scope)) < length:
        raise tokens.fault(f"factor {number} names a variable twice")
    return scope


def _is_conditional(table: Host) -> bool:
    return bool((abs(table.sum(-1) - 1) <= min(_ROUNDING * table.shape[-1], 1e-3)).all())


def _only_last_row_is_off(tables: Sequence[Host]) -> bool:
    *others, last = (np.reshape(table, (-1, np.atleast_1d(table).shape[-1])) for table in tables)
    return all(map(_is_conditional, (*others, last[:-1]))) and not _is_conditional(last[-1])


def _directed(domain: Domain, scopes: Scopes, tables: Sequence[Host]) -> Network | None:
    """The Bayesian network of these factors, if there is one for each variable and each is a CPD."""
    if sorted(scope[-1:] for scope in scopes) != [(v,) for v in range(len(domain.variables))]:
        return None
    if not all(map(_is_conditional, tables)):
        if all(_is_conditional(table.reshape(table.shape[-1], -1).T) for table in tables):
            raise ModelError(
                "its tables sum to 1 only with the child varying slowest, as pgmpy writes them, against the format. "
                "Save the network as BIF instead."
            )
        return None
    return network(
        Node(domain.variables[v], Table(table), parents=[domain.variables[p] for p in parents], states=domain.states[v])
        for (*parents, v), table in sorted(zip(scopes, tables, strict=True), key=lambda pair: pair[0][-1])
    )


def format_uai(model: object, portable: bool = False) -> Iterator[str]:
    """UAI has only tables and no names, so `portable` changes nothing."""
    if isinstance(model, MarkovNetwork):
        check_dtype(model, "UAI")
        kind, scopes = "MARKOV", tuple(domain_of(model).positions(factor.variables) for factor in model.factors)
        tables = [np.asarray(factor.values) for factor in model.factors]
    else:
        tables = [numbers_of(node) for node in nodes_of(model, "UAI")]
        assert isinstance(model, Network)
        kind, scopes = "BAYES", tables_of(model).structure.families
    yield f"{kind}\n{len(model.variables)}\n{_line(domain_of(model).sizes)}{len(scopes)}\n"
    yield from (_line((len(scope), *scope)) for scope in scopes)
    for table in tables:
        yield f"\n{table.size}\n"
        yield from (f"{row}\n" for row in rows_text(table))


def parse_evidence(text: str, source: str, domain: Domain) -> Host:
    """Return the codes of one case, or of several if the file starts with a count of them that is not 1."""
    tokens, words = _Tokens(text, source), text.split()
    is_one_case = not words or (_is_case(words) and not _has_case_on_each_line(text))
    most = max(min(len(words), MAX_ENTRIES // len(domain.sizes)), 1)
    cases = 1 if is_one_case else tokens.whole("the number of cases", 1, most)
    codes = np.full((cases, len(domain.sizes)), MISSING, domain.code_dtype)
    for case in codes[: len(words)]:
        for _ in range(tokens.whole("the number of observed variables", 0, len(case))):
            v = tokens.whole("an observed variable", 0, len(case) - 1)
            state = tokens.whole(f"the state of variable {v}", 0, domain.sizes[v] - 1)
            if case[v] not in (MISSING, state):
                raise tokens.fault(f"variable {v} is given two states")
            case[v] = state
    tokens.finish()
    return codes[0] if cases == 1 else codes


def _is_case(words: Sequence[str]) -> bool:
    return len(words) % 2 == 1 and words[0] == str(len(words) // 2)


def _has_case_on_each_line(text: str) -> bool:
    """Whether the lines show several cases. The number of words alone can mislead, as in a file that is cut short."""
    first, *others = filter(None, map(str.split, text.splitlines()))
    return len(first) == 1 and 0 < len(others) <= int(first[0]) and _is_case(others[0])


def format_evidence(codes: Host) -> str:
    rows = np.atleast_2d(codes).tolist()
    cases = [[x for v, code in enumerate(row) if code >= 0 for x in (v, code)] for row in rows]
    lines = [_line((len(pairs) // 2, *pairs)) for pairs in cases]
    if len(cases) != 1 and sum(map(len, cases)) == len(cases):
        raise FormatError(
            f"A file of these {len(cases)} cases would read as one case in other tools, since it holds "
            f"{len(cases)} pairs of numbers after the first. Write each case to a file of its own."
        )
    return "".join(lines if len(cases) == 1 else [f"{len(cases)}\n", *lines])


def _line(values: Sequence[object]) -> str:
    return " ".join(map(str, values)) + "\n"
