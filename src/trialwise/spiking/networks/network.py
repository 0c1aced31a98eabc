"""Sequential networks of spiking layers and stateless functions."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from trialwise._utils.errors import InputError
from trialwise.spiking.networks.inputs import (
    align_mask,
    validate_input,
    validate_key,
    validate_sequence,
)
from trialwise.spiking.networks.layers import Layer
from trialwise.spiking.networks.linear import Projection, apply_linear

type Stage = PyTree  # a `Layer`, a `Network` or a stateless function
type States = tuple[PyTree, ...]


class Network(eqx.Module):
    """A sequence of stages. Its state is a tuple with one entry per stage.

    A stage is a `Layer`, another `Network`, or any function of one example at one time step, such
    as `equinox.nn.Linear`, `equinox.nn.Conv2d` or `jax.numpy.ravel`.

    Attributes:
        residual: Whether the input is added to the output.
    """

    stages: tuple[Stage, ...]
    residual: bool = eqx.field(static=True)

    def __init__(self, stages: Sequence[Stage], *, residual: bool = False) -> None:
        self.stages, self.residual = tuple(stages), residual
        if not self.stages or not all(map(callable, self.stages)):
            raise InputError("`stages` must be a list of at least one layer or function.")

    def __repr__(self) -> str:
        names = [
            repr(stage) if isinstance(stage, Layer | Network) else _get_stage_name(stage)
            for stage in self.stages
        ]
        return f"Network([{', '.join(names)}]{', residual=True' * self.residual})"

    @property
    def layers(self) -> list[Layer]:
        """The layers, from first to last, nested ones included."""
        leaves = jax.tree.leaves(self, is_leaf=lambda node: isinstance(node, Layer))
        return [leaf for leaf in leaves if isinstance(leaf, Layer)]

    def __call__(
        self, x: ArrayLike, state: States | None = None, *, key: PRNGKeyArray | None = None
    ) -> tuple[Array, States]:
        """Advance one time step. `x` is `[batch, ...]`."""
        y, state = self.run(validate_input(x)[None], state, key=key)
        return y[0], state

    def run(
        self,
        x: ArrayLike,
        state: States | None = None,
        *,
        key: PRNGKeyArray | None = None,
        mask: ArrayLike | None = None,
    ) -> tuple[Array, States]:
        """Run a whole sequence.

        Args:
            x: `[time, batch, ...]`.
            state: The state that an earlier call returned. By default all zeros.
            key: Random key for stochastic layers.
            mask: `[time, batch]` booleans. Where it is false, `x` is ignored, and each layer keeps
                its state and outputs 0.

        Returns:
            The last stage's output at every step, and the final state.
        """
        return _run_network(self, *validate_sequence(x, mask), state, validate_key(key))

    def outputs(
        self,
        x: ArrayLike,
        state: States | None = None,
        *,
        key: PRNGKeyArray | None = None,
        mask: ArrayLike | None = None,
    ) -> tuple[list[Array], States]:
        """Like `run`, but return a list with the output of every stage."""
        (x, mask), key = validate_sequence(x, mask), validate_key(key)
        if x.ndim < 3 and not (x.ndim == 2 and isinstance(self.stages[0], eqx.nn.Embedding)):
            raise InputError(
                f"The sequence has shape {x.shape}, but a network takes [time, batch, features]. "
                "Add the missing axis."
            )
        state = (None,) * len(self.stages) if state is None else state
        if not isinstance(state, tuple | list) or len(state) != len(self.stages):
            raise InputError(
                f"This network's state is a tuple of {len(self.stages)}. "
                "Pass the one that it returned, or None to start from zero."
            )
        activations, states, may_be_sparse = [x], [], True
        for index, (stage, stage_state) in enumerate(zip(self.stages, state, strict=True)):
            if isinstance(stage, Layer | Network):
                stage_key = None if key is None else jax.random.fold_in(key, index)
                y, stage_state = stage.run(activations[-1], stage_state, key=stage_key, mask=mask)
            else:
                y = _map_over_time(stage, activations[-1], may_be_sparse=may_be_sparse)
            # Membranes are dense, and after ternary layers the sparse product is slower.
            if isinstance(stage, Layer | Network):
                may_be_sparse = isinstance(stage, Layer) and stage.kind.output == "B"
            activations.append(y)
            states.append(stage_state)
        return activations[1:], tuple(states)


def firing_rate_penalty(
    spikes: Float[Array, "time batch *neurons"],
    target: float = 0.0,
    *,
    mask: ArrayLike | None = None,
) -> Array:
    """Compute a loss term that penalizes high firing rates.

    Args:
        spikes: A layer's output. A ternary spike counts by its magnitude.
        target: The rate, in spikes per step, up to which there is no penalty.
        mask: The mask with which the layer was run. Rates are per unmasked step.

    Returns:
        The mean, over sequences and neurons, of the squared excess of the rate over `target`.
    """
    rates = (jnp.sign(spikes) * spikes).mean(axis=0)  # abs has a non-zero gradient at 0
    if mask is not None:
        rates /= align_mask(jnp.maximum(jnp.mean(mask, axis=0), 1 / len(spikes)), rates)
    return (jnp.maximum(rates - target, 0) ** 2).mean()


@eqx.filter_jit
def _run_network(
    network: Network, x: Array, mask: Array | None, state: States | None, key: Array | None
) -> tuple[Array, States]:
    outputs, state = network.outputs(x, state, key=key, mask=mask)
    if network.residual and outputs[-1].shape != x.shape:
        raise InputError(
            f"A residual network turns shape {x.shape} into {outputs[-1].shape}. "
            "End it with a map back to the input's width."
        )
    return (x + outputs[-1] if network.residual else outputs[-1]), state


def _map_over_time(stage: Stage, x: Array, *, may_be_sparse: bool) -> Array:
    if isinstance(stage, Projection):
        return apply_linear(x, *stage.to_affine(), may_be_sparse=may_be_sparse)
    if type(stage) is eqx.nn.Linear:
        return apply_linear(x, stage.weight, stage.bias, may_be_sparse=may_be_sparse)
    if not isinstance(stage, eqx.nn.Embedding):
        x = x.astype(jnp.result_type(x, float))
    y = jax.vmap(stage)(x.reshape(-1, *x.shape[2:]))
    return y.reshape(*x.shape[:2], *y.shape[1:])


def _get_stage_name(stage: Stage) -> str:
    return getattr(stage, "__name__", type(stage).__name__)
