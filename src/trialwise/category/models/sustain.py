"""SUSTAIN: clusters that are recruited after prediction errors."""

from collections.abc import Mapping
from itertools import pairwise
from typing import ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, UInt32

from trialwise._utils.errors import InputError
from trialwise.category.models.base import CategoryLearner, Trace, Trial, static_field
from trialwise.learners.protocol import Parameter, parameter

MAX_CLUSTERS = 4096


class Clusters(NamedTuple):
    """SUSTAIN's state. Columns are every dimension's values and then the categories.

    Attributes:
        count: The number of slots in use.
        may_recruit: False on the trial after a reset to given clusters.
        rng_state: The state of the generator that breaks ties.
    """

    positions: Float[Array, "slots columns"]
    weights: Float[Array, "slots columns"]
    tuning: Float[Array, " dimensions"]
    count: Int[Array, ""]  # type: ignore[assignment]
    may_recruit: Bool[Array, ""]
    rng_state: UInt32[Array, ""]


class Sustain(CategoryLearner):
    r"""Clusters compete to respond, and a wrong answer recruits a new one.

    $$ A_j = \frac{\sum_i \lambda_i^r e^{-\lambda_i \mu_{ji}}}{\sum_i \lambda_i^r}, \qquad
       o = \frac{A_v^{\beta + 1}}{\sum_j A_j^\beta} w_v, \qquad P_k \propto e^{d o_k} $$

    $\mu_{ji}$ is cluster $j$'s distance on dimension $i$, and $v$ the most active cluster. A
    supervised trial recruits unless the true category alone has the largest output. A new
    cluster's first update uses the previous winner's output, as in the published fits.

    Attributes:
        levels: The values that each dimension takes in a table.
        scaled: Marks the continuous dimensions, whose `levels` are the ends of their range. The
            distance on such a dimension is the difference as a fraction of that range.
        attention_focus: $r$.
        competition: $\beta$.
        decisiveness: $d$.
        learning_rate: $\eta$.
        threshold: $\tau$; without a label, a cluster is recruited if no activation reaches it.
        unsupervised_limit: Without a label, no more clusters than this are recruited; 0 for any.
        tuning: $\lambda$ after a reset.
        ties: Which of several equally active clusters wins.
        slots: The cluster capacity. `train`, `slp_sustain` and the fits increase it as needed.
        initial: Positions and weights of the clusters after a reset (default: none).

    References:
        Love, Medin & Gureckis (2004), *Psychological Review* 111, 309-332.
    """

    catlearn_names: ClassVar[Mapping[str, str]] = {
        "r": "attention_focus",
        "beta": "competition",
        "d": "decisiveness",
        "eta": "learning_rate",
        "tau": "threshold",
        "lambda": "tuning",
    }
    has_rough_likelihood: ClassVar[bool] = True

    levels: tuple[tuple[float, ...], ...] = static_field(((0.0, 1.0),) * 3)
    scaled: tuple[bool, ...] = static_field(())
    attention_focus: Parameter = parameter(9.01245, "positive", spread=0.5)
    competition: Parameter = parameter(1.252233, "positive", spread=0.5)
    decisiveness: Parameter = parameter(16.924073, "positive", spread=0.5)
    learning_rate: Parameter = parameter(0.092327, "unit", spread=0.5)
    threshold: Parameter = 0.0
    unsupervised_limit: Parameter = 0
    tuning: Parameter = 1.0
    ties: Literal["random", "first"] = static_field("first")
    slots: int = static_field(16)
    initial: tuple[PyTree, PyTree, PyTree] | None = None

    def start(self, key: PRNGKeyArray) -> Clusters:
        """Return the initial clusters, if any, and the initial tuning."""
        empty = jnp.zeros((self.slots, sum(map(len, self.levels)) + self.n_options))
        positions, weights, count = self.initial or (empty, empty, 0)
        return Clusters(
            positions,
            weights,
            self.tuning * jnp.ones(len(self.levels)),
            jnp.asarray(count, jnp.int32),
            jnp.asarray(False),
            jax.random.bits(key, dtype=jnp.uint32) if self.ties == "random" else jnp.uint32(0),
        )

    def encode(self, values: Array) -> Array:
        """One-hot encode each nominal dimension, and interpolate on a continuous one."""
        dimension = np.repeat(np.arange(len(self.levels)), [*map(len, self.levels)])
        differences = jnp.abs(values[dimension] - np.concatenate(self.levels))
        is_scaled = np.isin(dimension, np.flatnonzero(self.scaled))
        ranges = np.array([np.ptp(levels) or 1 for levels in self.levels])[dimension]
        columns = jnp.where(is_scaled, jnp.maximum(1 - differences / ranges, 0), differences == 0)
        return columns.astype(values.dtype)

    def with_room(self, before: Clusters, after: Clusters) -> Clusters | None:
        """Return `before` with twice the slots, if `after` filled them."""
        slots = before.positions.shape[-2]
        if np.max(np.asarray(after.count)) < slots:
            return None
        if slots >= MAX_CLUSTERS:
            raise InputError(
                f"SUSTAIN recruited {slots:,} clusters, which is the limit. Check that the labels "
                "can be learned, and that each learner's trials begin with a reset."
            )
        padding = [(0, 0)] * (before.positions.ndim - 2) + [(0, slots), (0, 0)]
        positions, weights = np.pad(before.positions, padding), np.pad(before.weights, padding)
        return before._replace(positions=positions, weights=weights)  # type: ignore[arg-type]

    def step(self, state: Clusters, trial: Trial) -> tuple[Clusters, Trace]:
        """Respond, recruit a cluster if needed, then move the winner."""
        positions, weights, tuning, count, may_recruit, rng_state = state
        offsets = np.cumsum([0, *map(len, self.levels)])
        pattern = jnp.concatenate([trial.features, trial.label])
        slot, is_label = jnp.arange(len(positions)), np.arange(len(pattern)) >= offsets[-1]
        queried = is_label == trial.supervised

        differences = jnp.abs(pattern - positions)
        distances = jnp.stack(
            [differences[:, a:b].sum(axis=1) / 2 for a, b in pairwise(offsets)], axis=1
        )
        relevance = jax.nn.softmax(self.attention_focus * jnp.log(tuning))
        activation = (relevance * jnp.exp(-tuning * distances)).sum(axis=1)
        activation = jnp.maximum(activation, 1e-30)
        # Before the first cluster, an empty slot responds with zero outputs.
        is_active = slot < jnp.maximum(count, 1)
        winner, strength, _ = self._select_winner(activation, is_active, rng_state)
        outputs = strength * weights[winner]
        targets = jnp.where(pattern == 1, jnp.maximum(outputs, 1), pattern)
        targets = jnp.where(pattern == 0, jnp.minimum(outputs, 0), targets)

        true_output = jnp.where(is_label & (pattern == 1), outputs, -jnp.inf).max()
        is_error = true_output <= jnp.where(is_label & (pattern != 1), outputs, -jnp.inf).max()
        limit = self.unsupervised_limit
        is_novel = (activation[winner] < self.threshold) & ((limit == 0) | (count < limit))
        recruits = jnp.where(trial.supervised, is_error, is_novel) & may_recruit & trial.learns
        is_duplicate = (differences == 0).all(axis=1) & (slot < count)
        reuses_duplicate = recruits & is_duplicate.any()
        is_new = (slot == count) & ((count == 0) | (recruits & ~reuses_duplicate))
        winner, strength, recognition = self._select_winner(
            jnp.where(is_new, 1, activation), is_active | is_new, rng_state
        )
        updated_index = jnp.where(reuses_duplicate, is_duplicate.argmax(), winner)
        strength = jnp.where(updated_index == winner, strength, 0)

        rate, is_updated = self.learning_rate, (slot == updated_index)[:, None]
        positions = jnp.where(is_new[:, None], pattern, positions)
        scaled_distance = tuning * jnp.where(is_new[updated_index], 0, distances[updated_index])
        updated = Clusters(
            positions + rate * (is_updated & ~is_label) * (pattern - positions),
            weights + rate * (is_updated & queried) * (targets - outputs) * strength,
            tuning + rate * jnp.exp(-scaled_distance) * (1 - scaled_distance),
            count + is_new.any(),
            jnp.asarray(True),
            rng_state,
        )
        evidence = self.decisiveness * outputs
        return updated, {
            "log_probabilities": jax.nn.log_softmax(evidence[offsets[-1] :]),
            "unsupervised_log_probabilities": jax.nn.log_softmax(evidence),
            "attention": tuning,
            "winning": updated_index + 1,
            "activation": strength,
            "recognition_score": recognition,
            "clusters": updated.count,
        }

    def advance(self, state: Clusters, trial: Trial) -> tuple[Clusters, Trace]:
        """Call `step` with a new random number for ties, even if the trial does not learn."""
        rng_state = state.rng_state * np.uint32(1664525) + np.uint32(1013904223)  # a 32-bit LCG
        return super().advance(state._replace(rng_state=rng_state), trial)

    def _select_winner(
        self, activation: Array, is_active: Array, rng_state: Array
    ) -> tuple[Array, Array, Array]:
        """Return the winner, its activation after inhibition, and the recognition score."""
        max_activation = jnp.where(is_active, activation, 0).max()
        # Activations that differ only by the rounding of their sums are tied.
        tied = is_active & (
            activation >= max_activation * (1 - 4 * jnp.finfo(activation.dtype).eps)
        )
        if self.ties == "random":
            tied &= jnp.cumsum(tied) > jnp.floor((rng_state >> 12) * 2.0**-20 * tied.sum())
        inhibition_weights = is_active * jnp.exp(
            self.competition * jnp.log(jnp.where(is_active, activation / max_activation, 1))
        )
        return (
            tied.argmax(),
            max_activation / inhibition_weights.sum(),
            (activation * inhibition_weights).sum() / inhibition_weights.sum(),
        )
