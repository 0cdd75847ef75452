"""Fig. B.7: ten parity tasks at κ = 2.5%."""

from experiments.drawing import accuracy_panels
from experiments.harness import save
from experiments.studies.parity import SEQUENCES, TEN_TASKS_ADN, TEN_TASKS_MLP

runs = {name.title(): TEN_TASKS_MLP[name].runs() + TEN_TASKS_ADN[name].runs() for name in SEQUENCES}
save(accuracy_panels(runs), "figB7_ten_tasks")
