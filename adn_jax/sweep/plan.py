"""The plan of a sweep: which runs this process trains, and how many of them side by side."""

import collections
import dataclasses
import hashlib
import json
import logging
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import jax
from optax.contrib import ScheduleFreeState

from adn_jax.arithmetic import divide_up
from adn_jax.config import advice, header
from adn_jax.config.config_dicts import Config, parse_value
from adn_jax.config.digests import data_digests
from adn_jax.config.header import Header
from adn_jax.config.messages import naming_config_keys
from adn_jax.config.models import VARIANTS
from adn_jax.config.objects import Json, holds_object
from adn_jax.config.study import Study, check_config, condition_key
from adn_jax.config.sweeps import Condition, Run
from adn_jax.errors import InputError
from adn_jax.models.interface import nested_tuples
from adn_jax.results.entry import Entry
from adn_jax.results.warm_starts import with_warm_starts
from adn_jax.store.checkpoints import Checkpoints
from adn_jax.store.content import (
    Content,
    RunKey,
    content_if_begun,
    entries_by_key,
    key_of,
    with_arrays,
)
from adn_jax.store.corrections import SCHEDULE_FREE, Correction, corrections_of_folder, in_words
from adn_jax.store.locks import Shard
from adn_jax.store.migrations import BEGUN_IN, FORMAT, with_labels_of
from adn_jax.sweep.groups import Group, group_runs
from adn_jax.sweep.hosts import Hosts
from adn_jax.sweep.machine import Machine
from adn_jax.training.optimizers import has_part

# On a CPU, vmap pays only while a wave fits in the cache, or in the fused engine's lanes.
CPU_WIDTH = 32
CPU_PARAMETERS = 5000
# On an accelerator, a few large nets already use all its bandwidth. More would only wait for the
# wave's slowest run, and fill the host's memory.
ACCELERATOR_WIDTH = 8
SPARSE_ACCELERATOR_WIDTH = 32  # Its many small kernels leave bandwidth over.
ACCELERATOR_PARAMETERS = 2**26  # Smaller nets fill a wave up to so many parameters.
log = logging.getLogger("adn_jax")


@dataclasses.dataclass(frozen=True)
class Plan:
    """What one process has to do for a study. It is data, and `Workers` carry it out."""

    study: Study
    header: Header
    keys: dict[Run, RunKey]  # Of every run of the study, in the order of the results.
    used_keys: dict[Condition, set[str]]
    machine: Machine
    shard: Shard
    groups: list[Group]  # These have only this process's runs, finished or not.
    finished: set[RunKey]
    owed: list[Entry]  # This folder has these finished runs, and that of process 0 lacks them.
    is_outdated: bool  # A correction touches the folder, so it has every run and is only read.

    def pending(self, group: Group) -> list[Run]:
        return [run for run in group.runs if self.keys[run] not in self.finished]

    def describe(self, group: Group, runs: Sequence[Run]) -> str:
        """Says in one line how some runs of a group will be trained."""
        variants = ", ".join(dict.fromkeys(run.condition.variant for run in runs))
        waves = divide_up(len(runs), group.width)
        memory = f"about {_size_text(group.bytes_per_run)} of memory a run"
        if self.machine.device_bytes is not None:
            memory += f" on the host, and {_size_text(group.footprint.device_bytes)} on the device"
        note = f"; {group.setup.engine.note}" if group.setup.engine.note else ""
        return (
            f"{variants}: {len(runs)} run(s) on the {group.setup.engine.name} engine, in "
            f"{waves} wave(s) of {group.width} for {min(group.workers, waves)} "
            f"{self.machine.platform} worker(s); {memory}{note}"
        )


@naming_config_keys()
def make_plan(
    config: Config,
    path: Path | None,
    machine: Machine,
    hosts: Hosts,
    shard: Shard,
    runs_per_device: int | None = None,
) -> Plan:
    """Checks all that can be checked. It compiles no training program, and writes no results."""
    study = check_config(config)
    stored = None if path is None else content_if_begun(path)
    if begun := _first_begun(hosts, stored):
        study = with_labels_of(begun, study)
    entries = with_arrays(path, entries_by_key(stored)) if path and stored else {}

    def refuse_further_runs(corrections: list[Correction]) -> None:
        if corrections and (hosts.size > 1 or not _has_every_run(study, entries)):
            raise InputError(
                f"{path} takes no further run, since {in_words(corrections)}; "
                "its results stay readable, and new runs need another --out"
            )

    corrections = corrections_of_folder(path, stored) if path and stored else []
    refuse_further_runs(corrections)
    study = with_warm_starts(study)
    with jax.enable_x64(False):
        groups, used_keys = group_runs(study)
        if stored and stored.get(BEGUN_IN, FORMAT) < SCHEDULE_FREE.format:
            states = [group.held[0].opt_state for group in groups]
            corrections += [SCHEDULE_FREE] * has_part(states, ScheduleFreeState)
            refuse_further_runs(corrections)
        seed = begun["objects"]["seed"] if begun else study.seeds[0]
        digests = _digests(study, groups, seed)
        if begun and (earlier := _to_compare_on(begun, study, digests)):
            digests = {**digests, **_digests(earlier, group_runs(earlier)[0], seed)}
    wanted = header.header_of(study, digests, seed, shard.total)
    _check_hosts_match(hosts, wanted, study)
    if path and stored:
        header.refuse_differences(path, header.differences(stored, wanted), "choose another --out")
        study.cache.warn(header.unchecked_objects(path, stored, digests))
    if hosts.number == 0:
        for warning in advice.unused_keys(study, used_keys):
            study.cache.warn(warning)

    keys = {run: key_of(wanted["config"], run.identity) for group in groups for run in group.runs}
    own_runs, finished, owed = _own_part(hosts, shard, keys, entries, path)
    laid_out = [_laid_out(group, own_runs, machine, runs_per_device) for group in groups]
    hosts.all_gather(None)  # No process writes until all have passed their checks.
    groups = [group for group in laid_out if group.runs]
    return Plan(
        study, wanted, keys, used_keys, machine, shard, groups, finished, owed, bool(corrections)
    )


def _has_every_run(study: Study, entries: Collection[RunKey]) -> bool:
    config = study.to_json()
    return all(key_of(config, run.identity) in entries for run in study.runs())


def _first_begun(hosts: Hosts, stored: Content | None) -> Content | None:
    """Returns the header of a folder that has been begun. New folders take over its labels."""
    outline = None
    if stored:
        swept = {json.dumps(run["overrides"]): run["overrides"] for run in stored["runs"]}
        outline = stored | {"runs": [{"overrides": overrides} for overrides in swept.values()]}
    begun = [outline for outline in hosts.all_gather(outline) if outline]
    return begun[0] if begun else None


def _digests(study: Study, groups: Sequence[Group], seed: int) -> header.Digests:
    config, found = study.to_json(), {}
    for group in groups:
        for condition in dict.fromkeys(run.condition for run in group.runs):
            digests: dict[str, Json] = {**group.digests, **data_digests(study, condition, seed)}
            if condition in group.fingerprints:
                digests["task.features"] = group.fingerprints[condition]
            if digests:
                found[condition_key(config, condition.variant, condition.overrides)] = digests
    return found


def _to_compare_on(stored: Content, study: Study, digests: header.Digests) -> Study | None:
    """Returns the study of those of a folder's conditions that show whether an object has changed.

    They are needed where a command has only new conditions, such as another variant.
    """
    keys = header.uncompared_keys(stored, digests) if header.can_compare_objects(stored) else set()
    conditions = []
    for condition, by_key in stored["objects"]["digests"].items():
        variant, labels = json.loads(condition)
        if (
            keys & by_key.keys()
            and variant in (*VARIANTS, *study.models)
            and not holds_object(labels)
        ):
            keys -= by_key.keys()
            swept = {key: parse_value(key, nested_tuples(label)) for key, label in labels.items()}
            conditions.append(Condition(variant, swept, labels))
    return with_warm_starts(study.with_conditions(conditions)) if conditions else None


def _check_hosts_match(hosts: Hosts, wanted: Header, study: Study) -> None:
    if hosts.size == 1:
        return
    config = wanted["config"]
    names = json.dumps(sorted(run.name for run in study.runs()))
    # These may differ between two commands on one folder, but not between hosts.
    selection = {
        "seeds": config["seeds"],
        "first_seed": config["first_seed"],
        "variants": sorted(config["variants"]),
        "sweep": config["sweep"],
        "the digest of the list of runs": hashlib.sha256(names.encode()).hexdigest()[:12],
    }
    (first, first_selection), *others = hosts.all_gather([wanted, selection])
    for number, (other, other_selection) in enumerate(others, 1):
        differences = [*header.differences(first, other)]
        for key, value in first_selection.items():
            if value != (theirs := other_selection[key]):
                differences.append(
                    f"{key} is {json.dumps(value):.80} there, not {json.dumps(theirs):.80}"
                )
        if differences:
            raise InputError(
                f"process 0 differs from process {number}: {differences[0]}; "
                "give every host the same config and data"
            )


def _own_part(
    hosts: Hosts,
    shard: Shard,
    keys: Mapping[Run, RunKey],
    entries: Mapping[RunKey, Json],
    path: Path | None,
) -> tuple[set[Run], set[RunKey], list[Entry]]:
    """Returns this process's runs, the runs that any process has finished, and those it owes."""
    # No flag changes this order, and it gives each shard some runs of every kind.
    runs = sorted(keys, key=_dealing_order)
    if hosts.size == 1:
        return set(runs[shard.number :: shard.total]), set(entries), []
    checkpoints = Checkpoints(path) if path else None
    sizes = {name: checkpoints.size(name) for name in checkpoints.names()} if checkpoints else {}
    all_keys, all_sizes = zip(*hosts.all_gather([list(entries), sizes]), strict=True)
    first_holder: dict[RunKey, int] = {}
    for number, held in enumerate(all_keys):
        for condition, seed in held:
            first_holder.setdefault((condition, seed), number)
    owners = deal([run.name for run in runs], all_sizes)
    own_runs = {run for run, owner in zip(runs, owners, strict=True) if owner == hosts.number}
    owed = [entry for key, entry in entries.items() if 0 < first_holder[key] == hosts.number]
    return own_runs, set(first_holder), owed


def _dealing_order(run: Run) -> tuple[str, str, int]:
    return run.condition.variant, json.dumps(run.condition.overrides, sort_keys=True), run.seed


def deal(names: Sequence[str], checkpoint_sizes: Sequence[Mapping[str, int]]) -> list[int]:
    """Returns each run's process: that of its shard, unless another has a later checkpoint."""
    owners = []
    moved_to: collections.Counter[int] = collections.Counter()
    for place, name in enumerate(names):
        owner = place % len(checkpoint_sizes)
        sizes = [by_name.get(name, 0) for by_name in checkpoint_sizes]
        if sizes[owner] < max(sizes):
            holders = [number for number, size in enumerate(sizes) if size == max(sizes)]
            owner = min(holders, key=lambda number: moved_to[number])
            moved_to[owner] += 1
        owners.append(owner)
    return owners


def _laid_out(
    group: Group, own_runs: Collection[Run], machine: Machine, runs_per_device: int | None
) -> Group:
    """Chooses the width of the waves. Finished runs count too, so a resumed run keeps its width."""
    runs = [run for run in group.runs if run in own_runs]
    widest = runs_per_device or _best_width(group, machine)
    bytes_per_run = _host_bytes(group, machine, is_alone=min(widest, len(runs)) <= 1)
    in_host = _runs_that_fit(bytes_per_run, machine.host_bytes, "memory")
    if not runs:
        return dataclasses.replace(group, runs=[])
    workers = min(len(machine.devices), len(runs), in_host)
    widest = min(widest, in_host // workers)
    if machine.device_bytes is not None:
        needed = group.footprint.device_bytes
        widest = min(widest, _runs_that_fit(needed, machine.device_bytes, "device memory"))
    per_worker = divide_up(len(runs), workers)
    width = divide_up(per_worker, divide_up(per_worker, widest))
    return dataclasses.replace(
        group, runs=runs, width=width, workers=workers, bytes_per_run=bytes_per_run
    )


def _host_bytes(group: Group, machine: Machine, is_alone: bool) -> int:
    footprint = group.footprint
    needed = footprint.host_bytes
    if machine.device_bytes is None:
        needed += footprint.device_bytes - is_alone * footprint.shared_bytes
    if group.stops_early and needed <= machine.host_bytes < needed + footprint.record_bytes:
        log.warning(
            "warning: if its tasks take all their epochs, a run records %s, which is more than the "
            "memory; raise record.every, or lower train.max_epochs",
            _size_text(footprint.record_bytes),
        )
        return int(machine.host_bytes)
    return needed + footprint.record_bytes


def _runs_that_fit(needed: int, budget: float, where: str) -> int:
    if needed > budget:
        raise InputError(
            f"one run needs about {_size_text(needed)} of {where}, but the budget is "
            f"{_size_text(budget)}; shrink the model, the batch or the probes, or raise --memory-gb"
        )
    return int(budget // needed)


def _best_width(group: Group, machine: Machine) -> int:
    state, _ = group.held
    per_start = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(state.params))
    starts, engine = group.setup.restarts, group.setup.engine.name
    if machine.device_bytes is None:
        is_small = per_start <= CPU_PARAMETERS or engine == "fused"
        return max(CPU_WIDTH // starts, 1) if is_small else 1
    least = SPARSE_ACCELERATOR_WIDTH if engine == "sparse" else ACCELERATOR_WIDTH
    return max(ACCELERATOR_PARAMETERS // (starts * per_start), least)


def _size_text(size: float) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"
