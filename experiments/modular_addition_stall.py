"""Why the published Modular Addition settings stall, and which changes free them."""

from adn_jax.report.style import PALETTE, panels
from experiments.harness import publish, save
from experiments.studies.addition import FIRST_TASK

table = [
    [
        "First task; C_C unless said",
        "Width",
        "Seed",
        "Epochs",
        "Training",
        "Validation",
        "Neurons that ever win",
    ]
]
figure, axes = panels(1, 3, size=(4, 3.1))
for label, study in FIRST_TASK.items():
    (run,), width = study.runs(), study.setting("model.hidden")[0]
    accuracies = (f"{run[f'{split}_curve'][-1]:.2f}" for split in ("train", "validation"))
    winners = " / ".join(map(str, run["winners"][-1]))
    table.append([label, width, run["seed"], f"{run['epochs'][0]:,}", *accuracies, winners])
    if width == 2048:
        style = {"color": PALETTE[len(table) - 2], "label": label}
        axes[0, 0].plot(run["curve_epochs"], run["train_curve"], **style)
        axes[0, 1].plot(run["curve_epochs"], run["validation_curve"], **style)
        axes[0, 2].plot(run["winner_epochs"], [first for first, _ in run["winners"]], **style)
for ax, label in zip(axes.flat, ("training accuracy", "validation accuracy"), strict=False):
    ax.set(xlabel="epoch", ylabel=label, ylim=(-0.02, 1.02))
axes[0, 2].set(xlabel="epoch", ylabel="layer 0 neurons that ever win", ylim=(0, 2100))
axes[0, 1].legend(frameon=False, fontsize=8)
save(figure, "modular_addition_stall")
publish("reproduction", "stall", table)
