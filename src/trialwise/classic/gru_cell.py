"""The recurrent network as a learner."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from trialwise._utils.errors import InputError
from trialwise.data.reward_scale import RewardUnit
from trialwise.data.second_stage import SECOND_STAGE
from trialwise.learners.distributions import Categorical
from trialwise.learners.protocol import Fields
from trialwise.learners.roles import get_shown_rewards


class Weights(NamedTuple):
    """The shared weights. `personal` ends with a column for a constant, as `readout` does."""

    inputs: Float[Array, "gates inputs"]
    recurrent: Float[Array, "gates hidden"]
    personal: Float[Array, "gates embedding+1"]
    readout: Float[Array, "options hidden+embedding+1"]
    stimulus_readout: Float[Array, "options stimuli hidden+1"]


class StimulusInput(NamedTuple):
    """A stimulus field that the network reads, with its mean and deviation in training."""

    name: str
    mean: float
    deviation: float


class GRU(eqx.Module):
    """Gated recurrent units that see each choice and its reward, and a participant's embedding.

    With `two_step` they also see where the choice led and what was chosen there, and with
    `feedback` the unchosen options' rewards. `stimuli` enter both the units and the readout.

    References:
        Cho et al. (2014), *EMNLP*, 1724-1734. Dezfouli et al. (2019), *PLoS Comput Biol* 15.
    """

    weights: Weights
    embedding: Float[Array, " embedding"]
    unit: RewardUnit
    two_step: bool = False
    feedback: bool = False
    stimuli: tuple[StimulusInput, ...] = ()

    @property
    def n_options(self) -> int:
        """The number of options."""
        return len(self.weights.readout)

    def init(self, key: PRNGKeyArray) -> Float[Array, " hidden"]:
        """Every unit starts at 0."""
        return jnp.zeros(self.weights.recurrent.shape[1])

    def respond(self, state: Array, stimulus: Fields) -> Categorical:
        """Read the logits off the units and the embedding."""
        state_weights, embedding_weights = jnp.split(self.weights.readout, [len(state)], axis=1)
        logits = state_weights @ state + embedding_weights @ jnp.append(self.embedding, 1)
        if self.stimuli:
            gains = self.weights.stimulus_readout @ jnp.append(state, 1)
            logits += gains @ self._standardize_stimuli(stimulus)
        return Categorical(logits)

    def _standardize_stimuli(self, stimulus: Fields) -> Float[Array, " stimuli"]:
        return jnp.stack(
            [
                stimulus[name].observed * (stimulus[name].value - mean) / deviation
                for name, mean, deviation in self.stimuli
            ]
        )

    def learn(self, state: Array, stimulus: Fields, response: Fields, outcome: Fields) -> Array:
        """One step of the cell."""
        return self.advance(state, self.compute_input_drive(stimulus, response, outcome))

    def compute_input_drive(
        self, stimulus: Fields, response: Fields, outcome: Fields
    ) -> list[Array]:
        """Return the part of each gate's input that does not depend on the state."""
        chosen, reward = jax.nn.one_hot(response["choice"].value, self.n_options), outcome["reward"]
        scaled_reward = reward.observed * self.unit(reward.value)
        inputs = [chosen, chosen * scaled_reward, 1.0 - reward.observed]
        if self.two_step:
            if "state2" not in outcome:
                raise InputError(
                    "This GRU was fitted to the two-step task. Pass `task='two-step'`."
                )
            reached, taken = (outcome[name].value == jnp.array([1, 2]) for name in SECOND_STAGE)
            visited = jnp.outer(reached, taken).ravel()
            inputs += [visited, visited * scaled_reward]
        if self.feedback:
            _, rewards, shown = get_shown_rewards(response, outcome, self.n_options)
            inputs += [(1 - chosen) * shown, (1 - chosen) * shown * self.unit(rewards)]
        if self.stimuli:
            values = self._standardize_stimuli(stimulus)
            inputs += [values, jnp.outer(chosen * scaled_reward, values).ravel()]
        features = jnp.hstack([*inputs, self.embedding, 1])
        weights = jnp.hstack([self.weights.inputs, self.weights.personal])
        return [gate_weights @ features for gate_weights in jnp.split(weights, 3)]

    def advance(self, state: Array, input_drive: list[Array]) -> Array:
        """Return the next state, given the result of `compute_input_drive`."""
        recurrent_drive = jnp.split(self.weights.recurrent @ state, 3)
        reset_gate, update_gate = (
            jax.nn.sigmoid(input_drive[gate] + recurrent_drive[gate]) for gate in (0, 1)
        )
        proposal = jnp.tanh(input_drive[2] + reset_gate * recurrent_drive[2])
        return update_gate * state + (1 - update_gate) * proposal
