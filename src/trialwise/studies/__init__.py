"""Comparison, simulation, recovery and group differences, for models of any family."""

from trialwise.core.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "candidates": ["candidate"],
        "comparison": ["Comparison", "compare"],
        "diagnose": ["Diagnosis"],
        "discover": ["Discovery"],
        "group_study": ["Groups", "groups"],
        "jobs": ["Jobs"],
        "model_files": ["load_model", "save_model"],
        "recovery": ["Recovery", "recover"],
        "simulation": ["simulate"],
        "terms": ["plant"],
    },
    submodules=["basal_ganglia"],
)
