"""Tasks that a learner can play."""

from trialwise.core.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "bandits": ["DriftingBandit", "FixedBandit", "ReversalBandit"],
        "categories": ["Design", "design", "read_design"],
        "category_task": ["CategoryTask"],
        "foraging": ["PatchForaging"],
        "motor": ["MotorSequence"],
        "motor_task": ["MotorTask"],
        "own_schedule": ["Schedule", "schedule"],
        "two_step": ["TwoStepTask"],
    },
)
