"""Fig. B.8: parities of 80 bits at κ = 2.5%."""

from experiments.drawing import accuracy_panels
from experiments.harness import save
from experiments.studies.parity import EIGHTY_BITS

runs = {name.title(): study.runs() for name, study in EIGHTY_BITS.items()}
save(accuracy_panels(runs), "figB8_eighty_bits")
