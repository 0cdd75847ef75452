"""The cues of a step's rows. Gates are computed once for each task that may be among them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from adn_jax.engines.sparse import hooks, network
from adn_jax.engines.sparse.passes import Passes
from adn_jax.engines.sparse.portable import Sparse


class StepCues(NamedTuple):
    """Some tasks, with their cues.

    Attributes:
        tasks: their numbers.
        table: their cues, by the path of the weights that these meet.
        places: the place of each row's task among them, unless there is only one.
    """

    tasks: jax.Array
    table: dict[str, Sparse]
    places: jax.Array | None = None

    @classmethod
    def of_epoch(cls, passes: Passes, task: jax.Array) -> "StepCues":
        """Lists all tasks if the strategy mixes them, and else the one in training."""
        tasks, tail = passes.setup.tasks, tuple(plan.plain for plan in passes.plans)

        def cues_of(plans: list[network.Plan]) -> dict[str, Sparse]:
            return {
                path: Sparse(cue.values, cue.rows - (plan.inputs or 0) * (path == plan.kernel))
                for plan in plans
                for path, cue in plan.cues.items()
            }

        if not hooks.mixes_tasks(passes.setup.strategy):
            return cls(*jax.tree.map(lambda own: own[None], (task, cues_of(passes.plans))))
        numbers = jnp.arange(tasks.num_tasks)
        return cls(
            numbers, jax.vmap(lambda n: cues_of(network.plan_layers(tail, tasks, n)))(numbers)
        )

    def of_rows(self, task: jax.Array) -> "StepCues":
        """Chooses from an epoch's cues. Where there are fewer rows than tasks, each has its own."""
        if len(self.tasks) == 1:
            return self
        if task.size >= len(self.tasks):
            return self._replace(places=task)
        tasks = task.reshape(-1)
        table = jax.tree.map(lambda own: own[tasks], self.table)
        return StepCues(tasks, table, jnp.arange(len(tasks)) if task.ndim else None)

    def by_row(self, by_task: jax.Array) -> jax.Array:
        """Turns `[task, unit]` into `[row, unit]`, or into `[unit]` for a single task."""
        return by_task[0] if self.places is None else by_task[self.places]

    def sums(self, rows: Sparse, units: int) -> jax.Array:
        """Adds up the rows of each task, into `[task, unit]`."""
        if self.places is None:
            return rows.unit_sums(units)[None]
        if rows.places is None:
            return jax.nn.one_hot(self.places, len(self.tasks)).T @ rows.values
        side_by_side = rows._replace(places=rows.places + units * self.places[:, None])
        return side_by_side.unit_sums(len(self.tasks) * units).reshape(-1, units)
