"""Mixtures of local PCA, and the abstract recurrent network that completes their patterns."""

from trialwise.core.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "answers": ["Branches", "Completion"],
        "dimensionality": ["Dimensionality", "local_dimensionality"],
        "estimator": ["LocalPCA"],
        "evaluation": ["model_log"],
        "experiments": ["run_experiments"],
        "filling": ["fill_table"],
        "log": ["read_log"],
        "pipeline": ["LocalPCAImputer", "LocalPCARegressor"],
        "planning": ["Plan"],
        "sensorimotor": ["SensorimotorModel"],
        "tables": ["fit_table", "table_dimensionality"],
    },
)
