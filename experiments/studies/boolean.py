"""The modular study: a search on validation rows, then the comparison on other seeds and splits."""

from experiments.harness import study

PRESETS = ("boolean_12", "boolean_13", "boolean_123")
MODELS = ("dense", "modular", "shared")
SEARCHED = ("train.learning_rate", "train.selection_rate", "train.weight_decay")
_DECAYS = (1e-5, 1e-4, 1e-3)
# Eighteen settings for each model. The dense net has no selection, so it gets more rates.
_GRIDS = {
    "dense": ((3e-4, 1e-3, 3e-3, 0.01, 0.02, 0.03), (0.1,), _DECAYS),
    "modular": ((0.003, 0.01), (0.03, 0.1, 0.3), _DECAYS),
    "shared": ((0.003, 0.01), (0.03, 0.1, 0.3), _DECAYS),
}
SEARCH = {
    (preset, model): study(
        f"{preset}_search_{model}",
        preset,
        {
            "variants": model,
            "first_seed": 100,
            "seeds": 8,
            "task.train_fraction": 0.6,
            # The presets carry what this search chose, which is no part of the search.
            **dict(zip(SEARCHED, (0.01, 0.1, 1e-3), strict=True)),
            "sweep": dict(zip(SEARCHED, _GRIDS[model], strict=True)),
        },
        keep=("validation_accuracy",),
    )
    for preset in PRESETS
    for model in MODELS
}
