"""A hidden Markov model of the rewards, in which each state has a reward distribution.

Choices depend only on earlier rewards, so the unchosen options' rewards are missing at random, and
states drawn from their posterior impute them without bias. Shapes use `S` states.

References:
    Rabiner (1989), *Proceedings of the IEEE* 77, 257-286.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

_MAX_LEVELS = 8
_MAX_FITTED_REWARDS, _MAX_FITTED_ROWS, _MAX_FITTED_LENGTH = 20_000, 100_000, 1000
_EM_ITERATIONS = 25
_PSEUDOCOUNT = 0.01
_INITIAL_HAZARD, _HAZARD_PSEUDOCOUNT = 0.07, 0.3


class _Model(NamedTuple):
    """The model's probabilities.

    Attributes:
        initial: `[labels, S]`.
        transitions: `[steps, S, S]`; the last one also serves all later steps.
        emission: `[symbols + 1, S]`. A symbol is an option with a level of reward. The last row,
            of ones, stands for no observation.
    """

    initial: np.ndarray
    transitions: np.ndarray
    emission: np.ndarray

    def get_transition(self, step: int) -> np.ndarray:
        """Return the `[S, S]` probabilities of the transition after position `step`."""
        return self.transitions[min(step, len(self.transitions) - 1)]


def draw_reward_states(
    trials: pd.DataFrame, option_count: int, max_error: float, rng: np.random.Generator
) -> np.ndarray | None:
    """Return each row's state, or None unless states predict left-out rewards well enough.

    Args:
        trials: Sorted by `context`, each of which is one chain, and then by time. The other columns
            are `choice`, `reward`, `is_compared`, and `label`, on which the first state depends.
        option_count: The number of options.
        max_error: The limit on the summed squared error of the rows that are compared.
        rng: The random generator.
    """
    if max_error == 0:  # deterministic rewards, which no model predicts better
        return None
    context, reward = trials["context"].to_numpy(), trials["reward"]
    level = _discretize_rewards(reward)
    level_count = int(level.max()) + 1
    symbols = (trials["choice"] * level_count + level).fillna(-1).to_numpy(int)
    position = np.arange(len(context)) - np.searchsorted(context, context)

    order = rng.permutation(np.unique(context[position > 0]))
    lengths = np.minimum(np.bincount(context), _MAX_FITTED_LENGTH)[order]
    row_limit = min(_MAX_FITTED_REWARDS / reward.notna().mean(), _MAX_FITTED_ROWS)
    is_fitted = np.isin(context, order[np.cumsum(lengths) <= row_limit])
    is_fitted &= position < _MAX_FITTED_LENGTH
    columns = np.stack([context, position, symbols, trials["label"]])
    fitted, level_counts = _Chains(*columns[:, is_fitted]), level.value_counts().sort_index()
    # EM changes the hazard slowly where rewards are sparse, so it starts lower there.
    hazard = _INITIAL_HAZARD * np.sqrt(reward.notna().mean())
    model = _initialize_model(option_count, level_counts.to_numpy(), columns[3].max() + 1, hazard)
    for _ in range(_EM_ITERATIONS):
        model = _update_model(model, fitted, option_count, has_timed_switches=False)

    chains = _Chains(*columns)
    weights = _normalize_rows(chains.filter_forward(model) * chains.filter_backward(model))[
        chains.index
    ]
    emission = model.emission[:-1].reshape(option_count, level_count, -1)
    state_means = reward.groupby(level).mean().to_numpy() @ emission
    errors = (reward - np.vecdot(weights, state_means[symbols // level_count])) ** 2
    # The model was fitted to these rewards, so its error is corrected as in Akaike's criterion.
    parameter_count = model.initial.size + model.transitions.size + emission[:, 1:].size
    optimism = 1 + 2 * parameter_count / reward.count()
    if not optimism * errors[trials["is_compared"]].sum() < max_error:
        return None
    for _ in range(_EM_ITERATIONS):
        model = _update_model(model, fitted, option_count, has_timed_switches=True)
    return chains.draw_states(model, rng)[chains.index]


class _Chains:
    """Rows ordered by position and then by descending chain length, so that none is padded.

    Attributes:
        index: Each original row's index in this order.
        steps: For each position after the first, the slice of its rows and of their predecessors.
    """

    def __init__(
        self, chain: np.ndarray, position: np.ndarray, symbols: np.ndarray, labels: np.ndarray
    ) -> None:
        order = np.lexsort((chain, -np.bincount(chain)[chain], position))
        self.index, self.symbols, self.labels = np.argsort(order), symbols[order], labels[order]
        bounds = np.r_[0, np.cumsum(np.bincount(position))].tolist()
        self.first_rows = slice(bounds[1])
        self.steps = [
            (slice(start, stop), slice(previous, previous + stop - start))
            for previous, start, stop in zip(bounds, bounds[1:], bounds[2:], strict=False)
        ]

    def filter_forward(self, model: _Model) -> np.ndarray:
        """Return `[rows, S]` state probabilities given the earlier observations."""
        emission = model.emission[self.symbols]
        predicted = model.initial[self.labels]
        for step, (rows, previous) in enumerate(self.steps):
            joint = predicted[previous] * emission[previous]
            predicted[rows] = _normalize_rows(joint) @ model.get_transition(step)
        return predicted

    def filter_backward(self, model: _Model) -> np.ndarray:
        """Return `[rows, S]` likelihoods of the later observations, up to a factor per row."""
        emission = model.emission[self.symbols]
        backward = np.ones(emission.shape)
        for step, (rows, previous) in reversed(list(enumerate(self.steps))):
            joint = backward[rows] * emission[rows]
            backward[previous] = _normalize_rows(joint) @ model.get_transition(step).T
        return backward

    def draw_states(self, model: _Model, rng: np.random.Generator) -> np.ndarray:
        """Sample each chain's states from their joint posterior, by exponential races."""
        rates = self.filter_backward(model) * model.emission[self.symbols]
        rates /= rng.standard_exponential(rates.shape)
        states = (rates * model.initial[self.labels]).argmax(axis=1)
        for step, (rows, previous) in enumerate(self.steps):
            prior = model.get_transition(step)[states[previous]]
            states[rows] = (rates[rows] * prior).argmax(axis=1)
        return states


def _normalize_rows(weights: np.ndarray) -> np.ndarray:
    return weights / (weights @ np.ones((weights.shape[-1], 1)))  # faster than a short `sum`


def _discretize_rewards(reward: pd.Series) -> pd.Series:
    """Return each reward's level from 0: its rank among few values, or its quantile among many."""
    if reward.nunique() > _MAX_LEVELS:
        reward = pd.Series(np.ceil(_MAX_LEVELS * reward.rank(pct=True)))
    return reward.rank(method="dense") - 1


def _initialize_model(
    option_count: int, level_counts: np.ndarray, label_count: int, hazard: float
) -> _Model:
    """Start from states in which one option is better than the rest, by much or by little.

    The states of a single option instead range from poor to good.
    """
    advantages = np.kron(2 * np.eye(option_count) - 1, [2.0, 1.0])
    if option_count == 1:
        advantages = np.linspace(-3, 2, 5)[None]
    tilts = np.exp(advantages[..., None] * np.linspace(-0.5, 0.5, len(level_counts)))
    uniform = np.full(advantages.shape[1], 1 / advantages.shape[1])
    transition = (1 - hazard) * np.eye(len(uniform)) + hazard * uniform
    initial = np.tile(uniform, (label_count, 1))
    return _Model(initial, transition[None], _build_emission(tilts * level_counts))


def _build_emission(weights: np.ndarray) -> np.ndarray:
    """Map `[options, S, levels]` weights to `_Model.emission`."""
    state_count = weights.shape[1]
    return np.vstack([_normalize_rows(weights).mT.reshape(-1, state_count), np.ones(state_count)])


def _update_model(
    model: _Model, chains: _Chains, option_count: int, *, has_timed_switches: bool
) -> _Model:
    """Run one iteration of expectation maximization.

    With `has_timed_switches`, the odds of a switch have a factor for each position, since many
    tasks reverse on the same trials for everyone.
    """
    predicted, emission = chains.filter_forward(model), model.emission[chains.symbols]
    filtered = _normalize_rows(predicted * emission)
    posterior = _normalize_rows(filtered * chains.filter_backward(model))
    ratios = posterior / predicted
    step_counts = np.array(
        [
            filtered[previous].T @ ratios[rows] * model.get_transition(step)
            for step, (rows, previous) in enumerate(chains.steps)
        ]
    )
    transitions = _normalize_rows(step_counts.sum(axis=0, keepdims=True) + _PSEUDOCOUNT)
    if has_timed_switches:
        is_switch = ~np.eye(posterior.shape[1], dtype=bool)
        observed, expected = (
            counts[:, is_switch].sum(axis=1) + _HAZARD_PSEUDOCOUNT
            for counts in (step_counts, step_counts.sum(axis=2, keepdims=True) * transitions)
        )
        hazards = transitions * is_switch * np.r_[observed / expected, 1][:, None, None]
        stays = np.maximum(1 - hazards.sum(axis=2, keepdims=True), _PSEUDOCOUNT)
        transitions = _normalize_rows(np.where(is_switch, hazards, stays))
    counts = np.array(
        [np.bincount(chains.symbols + 1, column, len(model.emission))[1:] for column in posterior.T]
    )
    initial_counts = np.zeros(model.initial.shape)
    np.add.at(initial_counts, chains.labels[chains.first_rows], posterior[chains.first_rows])
    return _Model(
        _normalize_rows(
            initial_counts + _normalize_rows(initial_counts.sum(axis=0) + _PSEUDOCOUNT)
        ),
        transitions,
        _build_emission(
            counts.reshape(len(counts), option_count, -1).swapaxes(0, 1) + _PSEUDOCOUNT
        ),
    )
