"""Pictures of how a fit went, and of how far a sampler can be trusted."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter

from jbn._arguments import whole_number
from jbn._arrays import Host
from jbn._errors import ArgumentError, SamplingError, wrong_kind
from jbn._graph import Names
from jbn._learning.iterative import Fit
from jbn._model import domain_of, target_positions
from jbn._model.results import by_case
from jbn._sampling import MAX_R_HAT, Estimate, Samples, chain_length_of
from jbn.plot._panels import MAX_ROWS, Panel, chart
from jbn.plot._picture import BLUE, GREY, INK, RED, Picture
from jbn.plot._posteriors import one_case

_POINTS = 200
"""The most points that a curve is drawn through."""
_CHAINS = 16


def diagnostics(result: Fit | Samples | Estimate, *, targets: Names | None = None, top: int = 10) -> Picture:
    """Draw the history of a `Fit`, or the signs by which to judge `Samples` or an `Estimate`.

    Those are the largest standard errors and R-hats, the chains of Gibbs sampling, and the weights of the other
    samplers. Each ranking shows the `top` worst variables among `targets`.

    >>> import jax, jbn
    >>> samples = jbn.likelihood_weighting(jax.random.key(0), jbn.examples.sprinkler(), {"Wet": 1}, 100_000)
    >>> diagnostics(samples)
    Picture: Diagnostics of 100,000 samples
    """
    count = whole_number("top", top, most=MAX_ROWS)
    if isinstance(result, Fit):
        if targets is not None:
            raise ArgumentError("targets is for the results of samplers. A Fit has one history.")
        return _history(result)
    if not isinstance(result, Samples | Estimate):
        raise wrong_kind("diagnostics takes a Fit, Samples or an Estimate", result)
    result = one_case(result, np.shape(result.ok), type(result).__name__)
    estimate = result.marginals(targets=targets) if isinstance(result, Samples) else result
    if np.isnan(by_case(estimate)).all():
        raise SamplingError(
            "No draw agrees with the evidence, so there is nothing to show. Unless the evidence is impossible, draw "
            "more samples or try another sampler."
        )
    domain = domain_of(estimate)
    names = [domain.by_position[v] for v in target_positions(domain, targets, continuous=True)]
    panels = _errors(estimate, names, count)
    if estimate.r_hat is not None:
        r_hat = dict(zip(estimate.variables, np.asarray(estimate.r_hat).tolist(), strict=True))
        worst = sorted(names, key=lambda v: -r_hat[v])[:count]
        title = f"Split R-hat, which should be below {MAX_R_HAT}"
        panels.append(Panel(title, partial(_draw_r_hat, np.array([r_hat[v] for v in worst])), worst))
        if isinstance(result, Samples):
            panels.append(_chains(result, worst[0]))
    elif isinstance(result, Samples) and result.acceptance_rate is None:
        panels += _weights(np.asarray(result.log_weights, np.float64))
    summary = f"{int(estimate.num_samples):,} samples, effective size {float(estimate.ess):,.0f}"
    summary += "" if estimate.acceptance_rate is None else f", {100 * float(estimate.acceptance_rate):.3g}% accepted"
    summary += "" if estimate.ok else ", NOT OK"
    panels[0] = panels[0]._replace(title=f"{panels[0].title} ({summary})")
    return chart(f"Diagnostics of {int(estimate.num_samples):,} samples", panels)


def _history(fit: Fit) -> Picture:
    history = np.asarray(one_case(fit.history, np.shape(fit.history)[:-1], "Fit"), np.float64)
    steps = f"{len(history):,} step{'' if len(history) == 1 else 's'}"
    outcome = f"{'Converged' if np.asarray(fit.converged).all() else 'Not converged'} after {steps}"
    panels = [Panel(outcome, partial(_draw_steps, history, 1, "objective"))]
    # The objective looks flat long before it converges, but its changes on a log scale do not.
    changes = abs(np.diff(np.where(np.isfinite(history), history, np.nan)))
    if (changes > 0).sum() > 1:
        panels.append(Panel("The size of each change", partial(_draw_changes, np.where(changes > 0, changes, np.nan))))
    return chart(f"The history of a fit of {steps}", panels)


def _draw_steps(values: Host, first: int, name: str, axes: Axes) -> None:
    axes.plot(np.arange(len(values)) + first, values, color=BLUE, marker="." if len(values) <= 60 else "")
    axes.set(xlabel="step", ylabel=name, xlim=(0, (len(values) + first) * 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter("{x:,.7g}")


def _draw_changes(changes: Host, axes: Axes) -> None:
    _draw_steps(changes, 2, "change", axes)
    axes.set_yscale("log")
    axes.set_ylim(10 ** np.floor(np.log10(np.nanmin(changes)) - 0.01), 10 ** np.ceil(np.log10(np.nanmax(changes))))
    axes.yaxis.set_major_formatter("{x:g}")  # the usual labels of a log scale are formulas
    axes.yaxis.set_minor_formatter(NullFormatter())


def _errors(estimate: Estimate, names: list[str], count: int) -> list[Panel]:
    """Rank the variables by their largest standard error. Means have units, so they are ranked apart, by error / sd."""
    errors, states, means = estimate.standard_errors, list[tuple[float, str, str]](), list[tuple[float, str, str]]()
    for v in names:
        if labels := estimate.states(v):
            s = int(np.asarray(errors[v]).argmax())
            p, error = (float(np.asarray(x[v])[s]) for x in (estimate, errors))
            states.append((error, f"{v}={labels[s]}", _with_error(p, error)))
        else:
            error, sd = float(errors[v].mean), float(estimate[v].variance) ** 0.5
            means.append((error / sd if sd else 0, v, _with_error(float(estimate[v].mean), error)))
    panels = []
    for rows, unit in ((states, "of the probability"), (means, "of the mean, in standard deviations")):
        if worst := sorted(rows, key=lambda row: -row[0])[:count]:
            sizes, labels, notes = zip(*worst, strict=True)
            panels.append(Panel("Standard errors", partial(_draw_errors, sizes, notes, unit), labels))
    return panels


def _with_error(value: float, error: float) -> str:
    """The value, to about the last digit of its error."""
    digits = 2 + np.ceil(np.log10(max(abs(value) / error, 1))) if error > 0 and np.isfinite(value) else 7
    return f"{value:.{min(int(digits), 7)}g} ± {error:.2g}"


def _draw_errors(sizes: Sequence[float], notes: Sequence[str], unit: str, axes: Axes) -> None:
    lengths = np.nan_to_num(sizes, posinf=0)
    axes.bar_label(axes.barh(range(len(sizes)), lengths, 0.7, color=BLUE), notes, padding=3, size=7.5)
    axes.set(xlabel=f"standard error {unit}", xlim=(0, 1.4 * lengths.max() or 1))
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def _draw_r_hat(r_hat: Host, axes: Axes) -> None:
    edge = 1 + 1.25 * (r_hat[np.isfinite(r_hat)].max(initial=MAX_R_HAT) - 1)
    colours = [BLUE if value <= MAX_R_HAT else RED for value in r_hat]
    bars = axes.barh(range(len(r_hat)), np.fmin(r_hat, edge).clip(1) - 1, 0.7, 1, color=colours)
    axes.bar_label(bars, [f"{x:.3f}" if np.isfinite(x) else "infinite" for x in r_hat], padding=3, size=7.5)
    axes.axvline(MAX_R_HAT, color=INK, lw=1, ls="dashed")
    axes.set(xlabel="R-hat", xlim=(1, 1 + 1.12 * (edge - 1)))


def _chains(samples: Samples, variable: str) -> Panel:
    """Each chain's running estimate of a variable's mean, or of the state on which the chains differ most."""
    draws, length = np.asarray(samples.data[variable]), chain_length_of(samples)
    chains, name = np.split(draws, range(length, len(draws), length)), f"the mean of {variable}"
    total = len(chains)
    if labels := samples.data.states(variable):
        shares = np.array([np.bincount(chain, minlength=len(labels)) / len(chain) for chain in chains])
        state = int(shares.std(0).argmax())
        chains, name = [chain == state for chain in chains], f"P({variable}={labels[state]})"
    # The chains shown are evenly spaced in the order of their means, so an outlier is always among them.
    chains.sort(key=lambda chain: float(chain.mean()))
    chains = [chains[i] for i in _spaced(total, _CHAINS)]
    overall = float((draws == state).mean() if labels else draws.mean(dtype=np.float64))

    def draw(axes: Axes) -> None:
        for chain in chains:
            at = _spaced(len(chain), _POINTS)
            axes.plot(at + 1, np.cumsum(chain, dtype=np.float64)[at] / (at + 1), color=BLUE, lw=0.8, alpha=0.6)
        axes.axhline(overall, color=INK, lw=1, ls="dashed", label="all chains")
        axes.legend(loc="best")
        axes.set(xlabel="draws", ylabel="estimate so far")

    return Panel(f"{len(chains)} of {total:,} chains, which should agree on {name}", draw)


def _weights(log_weights: Host) -> list[Panel]:
    weights, at = np.exp(log_weights - log_weights.max()), _spaced(len(log_weights), _POINTS)
    # ESS = (sum w)^2 / sum w^2, in logarithms, since a late heavy draw would make the earlier squares underflow.
    sums, squares = (np.logaddexp.accumulate(power * log_weights)[at] for power in (1, 2))
    ess = np.exp(2 * sums - np.where(np.isfinite(squares), squares, 0))
    shares = np.cumsum(np.sort(weights)[::-1]) / weights.sum()

    def draw_ess(axes: Axes) -> None:
        axes.plot(at + 1, ess, color=BLUE)
        axes.set(xlabel="draws", ylabel="effective size", xlim=(0, None), ylim=(0, None))

    def draw_shares(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], color=GREY, lw=1, ls="dashed", label="equal weights")
        axes.plot(np.r_[0, at + 1] / len(weights), np.r_[0, shares[at]], color=BLUE)
        axes.set(xlabel="share of the draws, heaviest first", ylabel="share of the weight", xlim=(-0.01, 1))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="lower right")

    return [
        Panel("The effective sample size, which should grow in a straight line", draw_ess),
        Panel(f"Weights: the heaviest draw has {100 * shares[0]:.3g}% of the total", draw_shares),
    ]


def _spaced(length: int, most: int) -> Host:
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)
