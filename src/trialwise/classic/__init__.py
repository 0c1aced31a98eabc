"""The standard models of learning, against which any other is judged."""

from trialwise.core.lazy import lazy_exports

__all__, __getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "delta_rules": ["GeneralisedQ", "KalmanFilter", "RescorlaWagner"],
        "gru": ["GRU", "FittedGRU", "fit_gru"],
        "two_step": ["TwoStepHybrid"],
        "win_stay": ["WinStayLoseShift"],
    },
)
