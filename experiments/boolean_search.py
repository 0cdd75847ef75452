"""The settings with the best validation accuracy, which the Boolean presets carry."""

from experiments.harness import publish
from experiments.studies.boolean import SEARCH, best_settings

table = [["Preset", "Model", "Rate", "Selection rate", "Decay", "Validation accuracy"]]
for (preset, model), study in SEARCH.items():
    (rate, selection, decay), accuracy = best_settings(study)
    table.append(
        [preset, model, rate, "" if model == "dense" else selection, decay, f"{accuracy:.3f}"]
    )
publish("reproduction", "search", table)
