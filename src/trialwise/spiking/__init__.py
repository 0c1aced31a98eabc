"""Trace-based spiking layers, and tools to ask which time scales a task needs."""

from trialwise.core.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "byte_model": ["LanguageModel"],
        "cell": ["KINDS"],
        "classification": ["evaluate", "train_classifier"],
        "classifier": ["Classifier"],
        "encoders": ["delta_code", "latency_code", "rate_code"],
        "exchange": ["from_nir", "to_nir"],
        "gradients": ["count_pieces", "train_step"],
        "initialisers": ["initial_values"],
        "language": ["train_language_model"],
        "layers": ["Layer", "layer"],
        "monotonicity": ["probe"],
        "network": ["Network", "firing_rate_penalty"],
        "readout": ["SpikingLearner"],
        "sequences": ["read_sequences"],
        "timescales": [
            "decay_for_half_life",
            "decay_for_horizon",
            "half_life",
            "horizon",
            "time_constant",
        ],
    },
)
