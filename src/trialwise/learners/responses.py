"""A trial's response fields, and their joint distribution.

Every learner predicts the field `choice`. It declares further fields as
`response_fields = ("confidence",)`, with a method `respond_confidence(state, seen)` that returns
the field's distribution given `seen`: the stimulus and the earlier response fields. A field is read
from the column of its name. `respond_again` is that method for the two-step task's `choice2`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from trialwise.data.table import TrialTable
from trialwise.learners.batching import TrialBatch
from trialwise.learners.distributions import Distribution
from trialwise.learners.protocol import Fields, Learner

SECOND_CHOICE = "choice2"
INTERMEDIATE_OUTCOMES = ("state2",)
"""The outcomes that are shown between the first choice and the further response fields."""

type Responder = Callable[[PyTree, Fields], Distribution]


def get_responders(learner: Learner) -> dict[str, Responder]:
    """Return the method that predicts each of the learner's further response fields, in order."""
    names = getattr(learner, "response_fields", ())
    responders = {name: getattr(learner, f"respond_{name}") for name in names}
    if hasattr(learner, "respond_again"):
        responders[SECOND_CHOICE] = learner.respond_again
    return responders


def infer_learner_settings(learner_class: object, table: TrialTable) -> dict[str, object]:
    """Return the keywords that the class's optional `infer_settings` takes from `table`."""
    return learner_class.infer_settings(table) if hasattr(learner_class, "infer_settings") else {}


def add_learner_fields(learner: Learner, table: TrialTable) -> TrialTable:
    """Return `table` with the learner's response fields and the columns that its `prepare` adds."""
    table = learner.prepare(table) if hasattr(learner, "prepare") else table
    names = [
        name for name in getattr(learner, "response_fields", ()) if name not in table.responses
    ]
    if not names:
        return table
    return replace(table, responses={**table.responses, **{n: table.numbers(n) for n in names}})


class JointDistribution(NamedTuple):
    """Each response field's distribution given the earlier fields, for every trial of one lane."""

    fields: dict[str, Distribution]

    def compute_log_probabilities(self, trials: TrialBatch) -> dict[str, Float[Array, " time"]]:
        """Return each field's log probability of its recorded value."""
        log_prob = jax.vmap(lambda distribution, value: distribution.log_prob(value))
        return {
            name: log_prob(distribution, trials.response[name].value)
            for name, distribution in self.fields.items()
        }

    def compute_loss(self, trials: TrialBatch) -> Float[Array, ""]:
        """Return the negative log likelihood of every observed field on the scored trials."""
        losses = [
            -jnp.where(trials.scored & trials.response[name].observed, log_probability, 0).sum()
            for name, log_probability in self.compute_log_probabilities(trials).items()
        ]
        return sum(losses[1:], losses[0])

    def linearize(self, trials: TrialBatch) -> tuple[Array, Array]:
        """Return the rows and residuals of `linearize_fields`, flattened over trials."""
        rows, residuals = jax.vmap(linearize_fields)(self.fields, trials)
        return rows.ravel(), residuals.ravel()


def linearize_fields(fields: dict[str, Distribution], trial: TrialBatch) -> tuple[Array, Array]:
    """Return one trial's rows and residuals of `Distribution.linearised`; 0 if it is unscored."""
    all_rows, all_residuals = [], []
    for name, distribution in fields.items():
        value, observed = trial.response[name]
        rows, residuals = distribution.linearised(value)
        all_rows.append(jnp.where(trial.scored & observed, rows, 0))
        all_residuals.append(jnp.where(trial.scored & observed, residuals, 0))
    return jnp.hstack(all_rows), jnp.hstack(all_residuals)
