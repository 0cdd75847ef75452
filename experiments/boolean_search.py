"""The settings with the best validation accuracy, at which the modular study runs."""

from experiments.harness import publish
from experiments.studies.boolean import (
    DECAY,
    INPUT_RATE,
    MODULE_RATE,
    RATE,
    SEARCHES,
    best_settings,
    chosen,
)

COLUMNS = {
    "Rate": RATE,
    "Input selection": INPUT_RATE,
    "Module selection": MODULE_RATE,
    "Decay": DECAY,
}


def main() -> None:
    table = [["Tasks of", "Model", *COLUMNS, "Validation accuracy"]]
    for (preset, model), searches in SEARCHES.items():
        values = chosen(preset, model)
        cells = [f"{values[key]:g}" if key in values else "" for key in COLUMNS.values()]
        _, accuracy = best_settings(searches[-1])
        table.append([preset, model, *cells, f"{accuracy:.3f}"])
    publish("modular", "search", table)


if __name__ == "__main__":
    main()
