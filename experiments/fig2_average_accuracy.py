"""Fig. 2: five models on three sequences."""

from adn_jax.tasks.modular_addition import last_task_only_accuracy
from experiments.drawing import accuracy_panels
from experiments.harness import save
from experiments.studies import addition, parity

sequences = {name.title(): parity.five_models(name) for name in parity.SEQUENCES}
figure = accuracy_panels(sequences | {"Modular Addition, at other settings": addition.TUNED.runs()})
primes, ax = addition.TUNED.setting("task.primes"), figure.axes[-1]
floor = [last_task_only_accuracy(primes[: done + 1]) for done in range(len(primes))]
ax.plot(range(1, len(primes) + 1), floor, ":", color="grey", label="knows only the last task")
ax.legend(frameon=False, fontsize=8)
save(figure, "fig2_average_accuracy")
