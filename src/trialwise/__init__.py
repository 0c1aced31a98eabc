"""Models of learning, trial by trial.

Names are imported on first use, so that `import trialwise` and `trialwise --help` stay quick.
"""

from trialwise.core.lazy import lazy_exports

__version__ = "0.1.0"

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "core.errors": ["InputError"],
        "core.learner": ["Cohort", "parameter"],
        "core.distributions": ["Categorical"],
        "core.fit": ["fit"],
        "core.reading": ["read_trials"],
        "core.replay": ["replay"],
        "core.table": ["TrialTable"],
        "report.folder": ["write_report"],
        "studies.comparison": ["compare"],
        "studies.diagnose": ["diagnose"],
        "studies.discover": ["discover"],
        "studies.example": ["example"],
        "studies.group_study": ["groups"],
        "studies.jobs": ["Jobs"],
        "studies.model_files": ["load_model", "save_model"],
        "studies.predict": ["predict"],
        "studies.recovery": ["recover"],
        "studies.simulation": ["simulate"],
    },
    submodules=[
        "basal_ganglia",
        "category",
        "classic",
        "discovery",
        "local_pca",
        "report",
        "spiking",
        "studies",
        "tasks",
    ],
)
