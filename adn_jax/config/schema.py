"""Every config key, in one row: its default, what it accepts and means, and who reads it.

A builder gets only the keys that it owns. The rows also decide which runs share a compilation, and
which keys get the warning that they change nothing.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from adn_jax.config.optimizers import OPTIMIZERS, rate_keys_of
from adn_jax.config.parsers import (
    Parser,
    boolean,
    choice,
    class_groups,
    class_order,
    column,
    columns,
    file_list,
    integer,
    number,
    one_or_several,
    optional,
    path,
    several,
    text,
)
from adn_jax.config.settings import Facts, Settings
from adn_jax.config.sources import SOURCES
from adn_jax.config.strategies import STRATEGIES
from adn_jax.core import PRECISIONS
from adn_jax.engines import ENGINES
from adn_jax.layers.dendrites import GATINGS
from adn_jax.layers.masks import MASKS
from adn_jax.losses import LOSSES, Loss
from adn_jax.models import Modular
from adn_jax.strategies import Strategy
from adn_jax.tasks import Discriminant, Inference, Tasks
from adn_jax.tasks.cues import SCENARIOS
from adn_jax.tasks.datasets import is_frame
from adn_jax.tasks.discriminant import SHRINKAGE
from adn_jax.training.best_epochs import EPOCH_RULES
from adn_jax.training.evaluation import EVALUATIONS
from adn_jax.training.inferring import INFERENCE_SOURCES
from adn_jax.training.one_pass import follows_tasks
from adn_jax.training.optimizers import SCHEDULES, AnyOptimizer
from adn_jax.training.protocols import PROTOCOLS
from adn_jax.training.recording import PROBES, Probe
from adn_jax.training.setup import SAMPLE_ROWS

Applies = Callable[[Facts], object]


class Setting(NamedTuple):
    """One row.

    Attributes:
        owners: the part, or the parts, whose builders get it.
        applies: whether it has an effect on a condition that has one of those parts.
        traced: whether it reaches the compiled program as data, so that runs which differ only in
            such keys share one compilation.
    """

    default: object
    parse: Parser[object]
    doc: str
    owners: str | tuple[str, ...] = ()
    applies: Applies = lambda run: True
    traced: bool = False


GROUPS = ("task", "model", "train", "record")

_FILES = ("files", "permuted_images", "split_images")
_TABLES = (*_FILES, "own_arrays")
_IN_TURN = ("files", "own_arrays")
_UNPERMUTED = (*_IN_TURN, "split_images")
_SOURCES = (*SOURCES, "own_arrays")
_MODULAR = ("modular", "shared")
_DRAWN = ("u", "c")


def _where(key: str, *values: object) -> Applies:
    return lambda run: run.settings[key] in values


def _has_cue(*kinds: str) -> Applies:
    return lambda run: any(kind in kinds for kind in run.cues.values())


def _sets_a_rate(key: str) -> Applies:
    return lambda run: "own_optimizer" in run.parts or key in rate_keys_of(run.params)


def _has_columns(run: Facts) -> bool:
    return run.data.has_columns


def _can_scale_features(run: Facts) -> bool:
    """Images that are split by class get one scale in any case."""
    return run.setup.tasks.input_shape is None or "split_images" not in run.parts


def _infers_task(run: Facts) -> bool:
    return run.setup.infers_task


def _infers_by_subspaces(run: Facts) -> bool:
    return run.setup.infers_task and run.settings["task.inference"] == "subspaces"


def _reads_kappa(run: Facts) -> bool:
    """Without κWTA, `protect` still takes its quota from κ."""
    return ("adn" if run.settings["model.activation"] == "kwta" else "protect") in run.parts


def _has_dendrites(run: Facts) -> bool:
    return run.settings["model.segments"] != 0


def _reads_segments(run: Facts) -> bool:
    """With 0 segments, a user's model gets no context either."""
    return "adn" in run.parts or ("own_model" in run.parts and not _has_dendrites(run))


def _picks(run: Facts) -> bool:
    model = run.setup.model.source
    return type(model) is Modular and not model.routing


def _reads_every_few_epochs(run: Facts) -> object:
    probes = [PROBES[own] if isinstance(own, str) else own for own in run.settings["record.probes"]]
    return _has_epochs(run) and any(probe.when == "epoch" for probe in probes)


_has_patches = _where("task.features", "patches")
_multi_task = _where("train.protocol", "multi_task")
_stream = _where("train.protocol", "stream")
_has_epochs = _where("train.protocol", "continual", "multi_task")

_positive = number(ends="(]")
_share = number(0, 1)
_below_one = number(0, 1, ends="[)")
_up_to_one = number(0, 1, ends="(]")
_score = number(-math.inf)  # A user's score may have any size.
_widths = several(integer(1, 2**24), most=64)
_source = choice(
    *SOURCES,
    own=lambda value: callable(value) or isinstance(value, list | tuple | Tasks) or is_frame(value),
)
_optimizer = choice(
    *OPTIMIZERS,
    own=lambda value: callable(value) or isinstance(value, AnyOptimizer),
)
_strategy = choice(
    *STRATEGIES,
    own=lambda value: isinstance(value, Strategy),
)
_loss = choice(*LOSSES, own=lambda value: callable(value) or isinstance(value, Loss))
_inference = choice(
    "mean", "subspaces", "lda", own=lambda value: isinstance(value, Inference | Discriminant)
)
_probe = choice(*PROBES, own=lambda value: isinstance(value, Probe))

# fmt: off
SETTINGS = {
    "task.source": Setting("parity", _source, "the kind of tasks, or your own arrays or function",
        ("tasks", "own_arrays", "own_tasks")),
    "task.files": Setting((), file_list, "tables, NumPy's arrays or folders of images",
        ("tasks", "boolean", *_FILES)),
    "task.test_files": Setting((), file_list, "the test rows of each of those files", _FILES),
    "task.label_column": Setting(None, optional(columns),
        "its name, or position from 0; several for one-hot rows, bits or regression",
        ("boolean", *_TABLES), _has_columns),
    "task.task_column": Setting(None, optional(column), "makes one task of each of its values",
        _IN_TURN, _has_columns),
    "task.group_column": Setting(None, optional(column),
        "rows with one value in it, such as a subject's, stay in one split", _TABLES, _has_columns),
    "task.ignore_columns": Setting(None, optional(columns), "columns that are no features",
        _TABLES, _has_columns),
    "task.class_groups": Setting(None, optional(class_groups), "each task's classes: 0+1,2+3",
        _UNPERMUTED, lambda run: run.setup.tasks.classes),
    "task.class_order": Setting(None, optional(class_order),
        "of the classes that are split: seed for a random one, or a list; none: by name",
        "split_images"),
    "task.first_classes": Setting(None, optional(integer()),
        "the classes of task 0; the other tasks share the rest", "split_images"),
    "task.standardise": Setting(False, boolean,
        "scale your features and regression targets by their training rows",
        _UNPERMUTED, _can_scale_features),
    "task.features": Setting(None, optional(choice("patches", own=callable)),
        "a fixed function of each row: codes of an image's patches, or your own", _UNPERMUTED),
    "task.flips": Setting(False, boolean,
        "mirror images train too; with task.features, the two images' features are averaged",
        _UNPERMUTED),
    "task.patch_filters": Setting(256, integer(1, 8192),
        "patches: of the second layer; each gives 4 features", _UNPERMUTED, _has_patches),
    "task.patch_threshold": Setting(0.5, number(0, 3),
        "patches: what a response must exceed to win, in root mean squares; 0: a plain ReLU",
        _UNPERMUTED, _has_patches),
    "task.patch_rounds": Setting(10, integer(0, 1000), "patches: of k-means; 0: random filters",
        _UNPERMUTED, _has_patches),
    "task.num_tasks": Setting(None, optional(integer(1, 1000)),
        "none: 4 parities, 10 permutations, 5 class splits, or all primes, graphs or files",
        _SOURCES),
    "task.order": Setting(None, optional(several(integer(0))), "task numbers, in training order",
        "tasks"),
    "task.visits": Setting(None, optional(several(integer(0))),
        "stream: the tasks as they come, of which one may come back", "tasks", _stream),
    "task.visit_rows": Setting(None, optional(several(integer())),
        "stream: each visit's length; none: a task's visits share its rows", "tasks", _stream),
    "task.fade": Setting(0, integer(0), "stream: rows over which one task gives way to the next",
        "tasks", _stream),
    "task.train_fraction": Setting(0.6, _up_to_one,
        "share of the rows that train; 1 fits whole Boolean tables, or streams a whole file",
        _SOURCES, lambda run: run.data.needs_split),
    "task.split_seed": Setting(None, optional(integer(0)), "none: the split follows the seed",
        _SOURCES),
    "task.scenario": Setting("shared_head", choice(*SCENARIOS),
        "the heads, and whether the task is known at test time",
        ("tasks", "permuted_images", "split_images")),
    "task.inference": Setting("mean", _inference,
        "the rule that infers a test row's task, where that is not given; or your own",
        "inference", _infers_task),
    "task.inference_on": Setting("inputs", choice(*INFERENCE_SOURCES),
        "what that rule sees: the inputs, or the features of the net's trunk",
        "inference", _infers_task),
    "task.subspace_centres": Setting(16, integer(1, 1000), "subspaces: how many a task keeps",
        "inference", _infers_by_subspaces),
    "task.subspace_directions": Setting(16, integer(0, 1000), "subspaces: directions of each",
        "inference", _infers_by_subspaces),
    "task.unseen_classes": Setting("keep", choice("keep", "hide"),
        "class scenario: whether classes not yet trained count in the loss and the prediction",
        "classes_in_turn"),
    "task.input_noise": Setting(0.0, number(), "deviation of fresh noise on training inputs",
        "learner"),
    "task.num_bits": Setting(40, integer(1, 100_000), "parity: bits of an input", "parity"),
    "task.num_samples": Setting(10_000, integer(), "parity: rows of all splits together", "parity"),
    "task.support_size": Setting(3, integer(1, 1000), "parity: bits that a label depends on",
        "parity"),
    "task.supports": Setting("disjoint", choice("disjoint", "sliding", "random"),
        "parity: disjoint is Parity1, sliding Parity2", "parity"),
    "task.primes": Setting((113, 107, 103, 101), several(integer(2)), "Modular Addition's moduli",
        "modular_addition"),
    "task.graphs": Setting(("1", "2"), several(text), "Boolean tasks: 1, 2, 3 or random<seed>",
        "boolean", lambda run: not run.settings["task.files"]),
    "task.context": Setting("vectors", choice("vectors", "one_hot", "mean", "clustered"),
        "what the dendrites get: mean is the task's mean input, clustered needs no task label",
        "cues", lambda run: "context" in run.cues),
    "task.max_clusters": Setting(None, optional(integer(1, 10_000)),
        "the room for found tasks; none: two for each task, and at least 8",
        "tasks", lambda run: run.setup.finds_tasks),
    "task.task_vector": Setting("vectors", choice("vectors", "one_hot", "none"),
        "what is appended to the input", "cues", lambda run: "task_vector" in run.cues),
    "task.context_size": Setting(400, integer(1, 100_000), "length of a U or C context",
        "cues", lambda run: run.cues.get("context") in _DRAWN),
    "task.task_vector_size": Setting(400, integer(1, 100_000), "length of a U or C task vector",
        "cues", lambda run: run.cues.get("task_vector") in _DRAWN),
    "task.vector_kind": Setting("binary", choice("binary", "dense"), "how vectors are drawn",
        "cues", _has_cue(*_DRAWN)),
    "task.vector_ones": Setting(20, integer(), "a binary vector's ones; a dense one's norm²",
        "cues", _has_cue(*_DRAWN)),
    "task.task_vector_scale": Setting(1.0, _positive, "factor on the task vectors",
        "cues", lambda run: run.cues.get("task_vector", "none") != "none"),
    "task.correlation": Setting(0.9, _share, "cosine between two C vectors", "cues", _has_cue("c")),
    "task.baseline_vectors": Setting("u", choice("u", "c"), "the kind that mlp and own models get",
        "cues", lambda run: "adn" not in run.parts and _has_cue(*_DRAWN)(run)),

    "model.hidden": Setting((2048, 2048), _widths, "hidden widths of the ADNs, mlp and dense",
        ("mlp", "adn")),
    "model.kappa": Setting(0.01, one_or_several(_up_to_one),
        "share of a layer that wins; or of each", ("adn", "protect"), _reads_kappa),
    "model.boost": Setting(0.0, number(), "Numenta's boost strength: rare winners win more easily",
        "adn", _where("model.activation", "kwta")),
    "model.gating": Setting("absolute_max", choice(*GATINGS), "how segments make a neuron's gate",
        "adn", _has_dendrites),
    "model.segments": Setting(None, optional(integer(0, 10_000)),
        "segments per neuron; none: one per task; 0: no dendrites",
        ("adn", "tasks"), _reads_segments),
    "model.weight_sparsity": Setting(0.5, _below_one, "share of dead feed-forward weights", "adn"),
    "model.dendrite_sparsity": Setting(0.9, _below_one, "share of dead dendrite weights",
        "adn", _has_dendrites),
    "model.masks": Setting("fixed", choice(*MASKS),
        "whether the ADN's dead weights stay dead, or only start at zero", "adn"),
    "model.context_density": Setting(0.05, _up_to_one, "scales the initial dendrite weights",
        "adn", _has_dendrites),
    "model.activation": Setting("kwta", choice("kwta", "relu"), "the ADN's activation",
        ("adn", "protect"), lambda run: "adn" in run.parts),
    "model.frozen_dendrites": Setting(False, boolean, "dendrites keep their initial weights",
        "adn", _has_dendrites),
    "model.pruning": Setting(0.0, _below_one, "share of dead weights in mlp and dense", "mlp"),
    "model.modules": Setting(None, optional(_widths), "modular: modules per layer; none: to fit",
        "modular"),
    "model.slots": Setting(None, optional(_widths), "shared: slots per layer; none: to fit",
        "shared"),
    "model.pool": Setting(None, optional(integer()), "shared: modules in the pool; none: to fit",
        "shared"),
    "model.module_inputs": Setting(None, optional(integer(1, 64)), "none: the widest gate's",
        _MODULAR),
    "model.module_hidden": Setting(12, integer(), "hidden units of a module", _MODULAR),
    "model.temperature": Setting(2.0, _positive, "of the selections' gradient",
        (*_MODULAR, "own_temperature"), _picks, traced=True),
    "model.gumbel_noise": Setting(False, boolean, "noise on the selection logits in training",
        _MODULAR, _picks),
    "model.annealing_steps": Setting(None, optional(integer(1, 10**9)),
        "picks in training fade from soft to hard over so many steps, again and again",
        _MODULAR, _picks),
    "model.frozen_modules": Setting(False, boolean, "only the selections train", _MODULAR),
    "model.true_routing": Setting(False, boolean, "fix the routing to the tasks' graphs", _MODULAR),
    "model.outputs_from_all_layers": Setting(False, boolean, "not only from the last",
        _MODULAR, _picks),

    "train.protocol": Setting("continual", choice(*PROTOCOLS),
        "one task after another, all at once, or one pass that finds them",
        ("learner", "tasks")),
    "train.engine": Setting("auto", choice(*ENGINES), "how steps are computed", "learner"),
    "train.precision": Setting("float32", choice(*PRECISIONS), "of matrix products", "learner"),
    "train.loss": Setting(None, optional(_loss),
        "none: as the labels suggest; squared_error and absolute_error do regression; or your own",
        ("learner", *_IN_TURN)),
    "train.optimizer": Setting("adamw", _optimizer,
        "adam and sgd couple the decay; or an Optax optimiser, or a function of the rate",
        "optimizer"),
    "train.learning_rate": Setting(5e-4, _positive, "of all but the selection logits",
        (*OPTIMIZERS, "own_optimizer"), _sets_a_rate("train.learning_rate"), traced=True),
    "train.selection_rate": Setting(0.1, _positive, "of the modular nets' selection logits",
        tuple(OPTIMIZERS), _sets_a_rate("train.selection_rate"), traced=True),
    "train.module_selection_rate": Setting(None, optional(_positive),
        "of the logits that pick a module of the pool; none: selection_rate",
        tuple(OPTIMIZERS), _sets_a_rate("train.module_selection_rate"), traced=True),
    "train.weight_decay": Setting(1e-6, number(), "on all parameters",
        tuple(OPTIMIZERS), traced=True),
    "train.schedule": Setting("constant", choice(*SCHEDULES, own=callable),
        "of the rate, over each task's max_epochs; or a function from 0..1 to a factor", "learner"),
    "train.clip_norm": Setting(None, optional(_positive), "the gradient's largest global norm",
        "optimizer"),
    "train.init_from": Setting(None, optional(path),
        "a run folder; each run starts from the finished one of its variant and seed", "sweep"),
    "train.first_task": Setting(None, optional(integer(0)),
        "earlier tasks are only tested; none: 0, or the first that init_from adds",
        ("learner", "tasks")),
    "train.betas": Setting((0.9, 0.98), several(_below_one, 2, 2), "Adam's decay rates",
        ("adamw", "adam")),
    "train.reset_optimizer": Setting(True, boolean, "a fresh optimiser state for each task",
        "learner", lambda run: _has_epochs(run) or follows_tasks(run.setup)),
    "train.sample_rows": Setting(SAMPLE_ROWS, integer(),
        "stream: how many of a task's latest rows its summary and the hooks at its end get",
        "learner", lambda run: _stream(run) and follows_tasks(run.setup)),
    "train.batch_size": Setting(32, optional(integer(), "full"), "rows per step, or full",
        "learner"),
    "train.max_epochs": Setting(100, integer(1, 10**7), "the cap per task", "learner", _has_epochs),
    "train.restarts": Setting(1, integer(1, 100_000),
        "multi-task: starts side by side, of which the best is kept", "learner"),
    "train.keep_epoch": Setting(None, optional(choice(*EPOCH_RULES)),
        "multi-task: best by validation, or by fit to all rows; none: fit for Boolean tasks",
        "learner", _multi_task),
    "train.target_accuracy": Setting(None, optional(_score),
        "validation score that ends a task; none: always max_epochs",
        "learner", _has_epochs, traced=True),
    "train.stop_at_zero_loss": Setting(False, boolean,
        "an epoch without any loss ends a task too, as under hinge loss it teaches nothing",
        "learner", _has_epochs),
    "train.learned_accuracy": Setting(0.95, _score,
        "multi-task: the score that a run needs on every split to count as learned",
        "sweep", _multi_task),
    "train.strategy": Setting(("none",), several(_strategy), "one or several, or your own",
        "strategy"),
    "train.si_strength": Setting(1.0, number(), "factor on SI's penalty", "si", traced=True),
    "train.si_damping": Setting(0.1, _positive, "added to SI's squared displacement",
        "si", traced=True),
    "train.ewc_strength": Setting(1000.0, number(), "EWC's λ", "ewc", traced=True),
    "train.ewc_rows": Setting(256, integer(), "rows per task that estimate the Fisher", "ewc"),
    "train.replay_capacity": Setting(1000, integer(), "rows in the buffer, of all tasks together",
        ("replay", "reservoir", "derpp", "agem")),
    "train.derpp_alpha": Setting(1.0, number(), "factor on the change of stored logits",
        "derpp", traced=True),
    "train.derpp_beta": Setting(0.5, number(), "factor on the loss of stored labels",
        "derpp", traced=True),
    "train.agem_rows": Setting(None, optional(integer()),
        "drawn from the buffer for the reference gradient; none: a batch's", "agem"),
    "train.lwf_strength": Setting(1.0, number(), "factor on the distillation loss",
        "lwf", traced=True),
    "train.lwf_temperature": Setting(2.0, _positive, "divides the distilled logits",
        "lwf", traced=True),
    "train.lda_shrinkage": Setting(SHRINKAGE, _share,
        "of lda, as a strategy or a task inference: towards the mean variance; 1: the nearest mean",
        ("lda", "lda_inference"), lambda run: "lda" in run.parts or _infers_task(run), traced=True),
    "train.xdg_fraction": Setting(0.8, _below_one, "share of the units that a task silences",
        "xdg", traced=True),
    "train.protect_neurons": Setting(None, optional(integer()),
        "that a task keeps per layer; none: twice the winners, or an equal share if less",
        "protect"),
    "train.protect_candidates": Setting(None, optional(integer()),
        "free neurons per layer that a task starts with; none: all", "protect"),

    "record.evaluate": Setting("all", choice(*EVALUATIONS),
        "what is tested after a task: all, those seen, or with ends itself and at last all",
        "learner", _where("train.protocol", "continual", "stream")),
    "record.test_every": Setting(None, optional(integer()),
        "steps between the tests of a stream; none: before each change, and at least about 20",
        "learner", _stream),
    "record.probes": Setting((), several(_probe, 0), "probes to record, ours or your own",
        "probes"),
    "record.every": Setting(1, integer(), "epochs between the readings of per-epoch probes",
        "probes", _reads_every_few_epochs),
    "record.weights": Setting(True, boolean, "save each run's trained net", "sweep"),
}

# These keys say which runs a folder holds, and may grow. The settings say what a run is.
SELECTORS = {
    "variants": Setting(("mlp", "u_u", "u_c", "c_u", "c_c"), several(text), "the models to train"),
    "seeds": Setting(3, integer(1, 100_000), "how many seeds"),
    "first_seed": Setting(0, integer(0, 2**31 - 100_001), "the first of them"),
}
# fmt: on


@functools.cache
def keys_of(*parts: str) -> tuple[str, ...]:
    """Returns the keys that any of these parts owns."""

    def is_owned(owners: str | tuple[str, ...]) -> bool:
        return not set(parts).isdisjoint([owners] if isinstance(owners, str) else owners)

    return tuple(key for key, setting in SETTINGS.items() if is_owned(setting.owners))


def owned(settings: Settings, *parts: str) -> dict[str, Any]:
    """Returns what a builder may see, so that no row can leave out one of its owners."""
    return {key: settings[key] for key in keys_of(*parts)}


def used_keys(run: Facts) -> set[str]:
    """Returns the keys that have an effect on a condition."""
    return {key for key in keys_of(*run.parts) if SETTINGS[key].applies(run)}
