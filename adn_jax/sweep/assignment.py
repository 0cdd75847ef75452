"""Checks a study against its folder and the other hosts, and finds this process's part of it."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Collection
from pathlib import Path

import jax

from adn_jax.cache import use_compilation_cache
from adn_jax.config import advice
from adn_jax.config.file_tasks import file_digests
from adn_jax.config.making import Config
from adn_jax.config.messages import naming_config_keys
from adn_jax.config.study import Run, Study, check_config, condition_key
from adn_jax.errors import InputError
from adn_jax.store import agreement
from adn_jax.store.content import Content, RunKey, key_of
from adn_jax.store.environment import environment
from adn_jax.store.folder import RunFolder, finished_runs, stored_content
from adn_jax.store.locks import Shard
from adn_jax.store.origins import with_origins
from adn_jax.sweep.groups import Survey, survey
from adn_jax.sweep.machine import Machine, this_machine
from adn_jax.sweep.options import Options
from adn_jax.sweep.plan import Share, names_in_shard, share_of
from adn_jax.sweep.team import Team
from adn_jax.sweep.workers import identity_of

log = logging.getLogger("adn_jax")


@dataclasses.dataclass(frozen=True)
class Assignment:
    """A checked study, and this process's part of it."""

    study: Study
    survey: Survey
    machine: Machine
    runs_per_device: int | None
    folder: RunFolder
    shard: Shard
    finished: set[RunKey]
    shares: list[Share] = dataclasses.field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(len(share.runs) for share in self.shares)

    def key(self, run: Run) -> RunKey:
        return key_of(self.folder.header["config"], identity_of(run))

    def pending(self, share: Share) -> list[Run]:
        return [run for run in share.runs if self.key(run) not in self.finished]

    def with_runs(self, names: Collection[str]) -> "Assignment":
        groups = self.survey.groups
        shares = [share_of(group, names, self.machine, self.runs_per_device) for group in groups]
        return dataclasses.replace(self, shares=[share for share in shares if share])


@naming_config_keys()
def prepare(config: Config, path: Path | None, options: Options, team: Team) -> Assignment:
    """Checks all that can be checked. It compiles nothing, and writes nothing."""
    with jax.enable_x64(False):
        study = check_config(config)
        use_compilation_cache()
        machine = this_machine(options.devices, options.memory_gb)
        stored = None if path is None else stored_content(path)
        objects = {"seed": study.seeds[0], "aliases": {}}
        if begun := team.decide(_outline(stored), _first_begun):
            objects["seed"] = begun.get("objects", objects)["seed"]
            objects["aliases"] = agreement.aliases_for(study, begun, environment())
            study = agreement.as_begun(study, begun, objects["aliases"])
        study = with_origins(study)
        found = survey(study, objects["seed"])
    shard = Shard.parse(options.shard or (team.number, team.size))
    header = _header(study, found, objects, shard.total)
    if team.size > 1:
        _check_hosts_agree(header, study, team)
    if path and stored:
        agreement.check_agreement(path, stored, header, "choose another --out")
        agreement.warn_if_unchecked(path, stored, header)
    if team.is_leader:
        for warning in advice.unread_keys(study, found.read):
            log.warning("warning: %s", warning)
    planned = [identity_of(run) for group in found.groups for run in group.runs]
    folder = RunFolder(path or Path(), header, planned)
    finished = finished_runs(folder.path, stored)
    job = Assignment(study, found, machine, options.runs_per_device, folder, shard, finished)
    job = job.with_runs(names_in_shard(found.groups, shard))
    team.from_leader(lambda: None)  # No host writes until all have passed their checks.
    return job


def _outline(stored: Content | None) -> Content | None:
    """A folder's content without its results: enough to go on as it was begun."""
    if stored is None:
        return None
    swept = {json.dumps(run["overrides"]): run["overrides"] for run in stored["runs"]}
    return stored | {"runs": [{"overrides": overrides} for overrides in swept.values()]}


def _first_begun(outlines: list[Content | None]) -> list[Content | None]:
    """A host whose folder is new must follow the rules of one that is not."""
    begun = [outline for outline in outlines if outline]
    if len({outline.get("begun_in_format", outline["format"]) for outline in begun}) > 1:
        raise InputError(
            "the hosts' folders were begun by different versions of adn-jax; choose another --out"
        )
    return [begun[0] if begun else None] * len(outlines)


def _header(study: Study, found: Survey, objects: Content, processes: int) -> Content:
    config = study.to_json()
    digests = {
        condition_key(config, condition.variant, condition.overrides): by_key
        for condition, by_key in found.digests.items()
        if by_key
    }
    here = environment(processes)
    header = {
        "config": config,
        "file_digests": file_digests(study.values),
        "environment": here,
        "objects": objects | {"versions": agreement.tracing_versions(here), "digests": digests},
    }
    return header | {"begun_in_format": 1} if study.format_1 else header


def _check_hosts_agree(header: Content, study: Study, team: Team) -> None:
    config = header["config"]
    names = json.dumps(sorted(run.name for run in study.runs()))
    # What may differ between two commands on one folder, but not between hosts.
    choice = {
        "seeds": config["seeds"],
        "first_seed": config["first_seed"],
        "variants": sorted(config["variants"]),
        "sweep": config["sweep"],
        "the digest of the list of runs": hashlib.sha256(names.encode()).hexdigest()[:12],
    }

    def refusals(plans: list[Content]) -> list[str | None]:
        for number, plan in enumerate(plans[1:], 1):
            if difference := _difference(plans[0], plan):
                fix = "give every host the same config and data"
                return [f"process 0 differs from process {number}: {difference}; {fix}"] * team.size
        return [None] * team.size

    # Through JSON here too, so that the leader's own compares equal.
    plan = json.loads(json.dumps(header | {"choice": choice}))
    if refusal := team.decide(plan, refusals):
        raise InputError(refusal)


def _difference(first: Content, other: Content) -> str | None:
    if difference := agreement.first_difference(first, other):
        return difference
    for key, value in first["choice"].items():
        theirs = other["choice"][key]
        if value != theirs:
            return f"{key} is {json.dumps(value):.80} there, not {json.dumps(theirs):.80}"
    return None
