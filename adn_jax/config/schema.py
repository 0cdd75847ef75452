"""Every config key: its default, what it accepts and what it means."""

import math
from typing import NamedTuple

from adn_jax.config.learners import INFERENCES
from adn_jax.config.models import DEFAULT_TEMPERATURE
from adn_jax.config.optimizers import OPTIMIZERS
from adn_jax.config.parsers import (
    Parser,
    boolean,
    choice,
    class_groups,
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
from adn_jax.config.strategies import STRATEGIES
from adn_jax.config.tasks import SOURCES
from adn_jax.core import PRECISIONS
from adn_jax.engines import ENGINES
from adn_jax.layers.dendrites import GATINGS
from adn_jax.layers.masks import MASKS
from adn_jax.losses import LOSSES, Loss
from adn_jax.strategies import Strategy
from adn_jax.tasks import Inference, Tasks
from adn_jax.tasks.cues import SCENARIOS
from adn_jax.training.best_epochs import EPOCH_RULES
from adn_jax.training.inferring import INFERENCE_SOURCES
from adn_jax.training.optimizers import AnyOptimizer
from adn_jax.training.protocols import PROTOCOLS
from adn_jax.training.recording import PROBES, Probe
from adn_jax.training.schedules import SCHEDULES
from adn_jax.training.scoring import EVALUATIONS


class Setting(NamedTuple):
    default: object
    parse: Parser[object]
    doc: str


GROUPS = ("task", "model", "train", "record")

_positive = number(ends="(]")
_share = number(0, 1)
_below_one = number(0, 1, ends="[)")
_up_to_one = number(0, 1, ends="(]")
_score = number(-math.inf)  # A user's score may have any size.
_widths = several(integer(1, 2**24), most=64)
_source = choice(
    *SOURCES,
    own=lambda value: callable(value) or isinstance(value, list | tuple | Tasks),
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
_inference = choice(*INFERENCES, own=lambda value: isinstance(value, Inference))
_probe = choice(*PROBES, own=lambda value: isinstance(value, Probe))

# fmt: off
SETTINGS = {
    "task.source": Setting("parity", _source, "the kind of tasks, or your own arrays or function"),
    "task.files": Setting((), file_list, "tables, .npz files or IDX folders"),
    "task.label_column": Setting(None, optional(columns),
        "its name, or position from 0; several for one-hot rows, bits or regression"),
    "task.task_column": Setting(None, optional(column), "makes one task of each of its values"),
    "task.class_groups": Setting(None, optional(class_groups), "each task's classes: 0+1,2+3"),
    "task.standardise": Setting(False, boolean, "scale your features by their training rows"),
    "task.num_tasks": Setting(None, optional(integer(1, 1000)),
        "none: 4 parities, 10 permutations, 5 class splits, or all primes, graphs or files"),
    "task.order": Setting(None, optional(several(integer(0))), "task numbers, in training order"),
    "task.train_fraction": Setting(0.6, _up_to_one,
        "share of the rows that train; 1 fits whole Boolean tables"),
    "task.split_seed": Setting(None, optional(integer(0)), "none: the split follows the seed"),
    "task.scenario": Setting("shared_head", choice(*SCENARIOS),
        "the heads, and whether the task is known at test time"),
    "task.inference": Setting("mean", _inference,
        "domain and class scenarios: the rule that infers a test row's task; or your own"),
    "task.inference_on": Setting("inputs", choice(*INFERENCE_SOURCES),
        "what that rule sees: the inputs, or the features of the net's trunk"),
    "task.subspace_centres": Setting(16, integer(1, 1000), "subspaces: how many a task keeps"),
    "task.subspace_directions": Setting(16, integer(0, 1000), "subspaces: directions of each"),
    "task.unseen_classes": Setting("keep", choice("keep", "hide"),
        "class scenario: whether classes not yet trained count in the loss and the prediction"),
    "task.input_noise": Setting(0.0, number(), "deviation of fresh noise on training inputs"),
    "task.num_bits": Setting(40, integer(1, 100_000), "parity: bits of an input"),
    "task.num_samples": Setting(10_000, integer(), "parity: rows of all splits together"),
    "task.support_size": Setting(3, integer(1, 1000), "parity: bits that a label depends on"),
    "task.supports": Setting("disjoint", choice("disjoint", "sliding", "random"),
        "parity: disjoint is Parity1, sliding Parity2"),
    "task.primes": Setting((113, 107, 103, 101), several(integer(2)), "Modular Addition's moduli"),
    "task.graphs": Setting(("1", "2"), several(text), "Boolean tasks: 1, 2, 3 or random<seed>"),
    "task.context": Setting("vectors", choice("vectors", "one_hot", "mean", "clustered"),
        "what the dendrites get: mean is the task's mean input, clustered needs no task label"),
    "task.max_clusters": Setting(None, optional(integer(1, 10_000)),
        "the room for clustered contexts; none: two for each task"),
    "task.task_vector": Setting("vectors", choice("vectors", "one_hot", "none"),
        "what is appended to the input"),
    "task.context_size": Setting(400, integer(1, 100_000), "length of a U or C context"),
    "task.task_vector_size": Setting(400, integer(1, 100_000), "length of a U or C task vector"),
    "task.vector_kind": Setting("binary", choice("binary", "dense"), "how vectors are drawn"),
    "task.vector_ones": Setting(20, integer(), "a binary vector's ones; a dense one's norm²"),
    "task.task_vector_scale": Setting(1.0, _positive, "factor on the task vectors"),
    "task.correlation": Setting(0.9, _share, "cosine between two C vectors"),
    "task.baseline_vectors": Setting("u", choice("u", "c"), "the kind that mlp and own models get"),

    "model.hidden": Setting((2048, 2048), _widths, "hidden widths of the ADNs, mlp and dense"),
    "model.kappa": Setting(0.01, one_or_several(_up_to_one),
        "share of a layer that wins; or of each"),
    "model.boost": Setting(0.0, number(), "Numenta's boost strength: rare winners win more easily"),
    "model.gating": Setting("absolute_max", choice(*GATINGS), "how segments make a neuron's gate"),
    "model.segments": Setting(None, optional(integer(0, 10_000)),
        "segments per neuron; none: one per task; 0: no dendrites"),
    "model.weight_sparsity": Setting(0.5, _below_one, "share of dead feed-forward weights"),
    "model.dendrite_sparsity": Setting(0.9, _below_one, "share of dead dendrite weights"),
    "model.masks": Setting("fixed", choice(*MASKS),
        "whether the ADN's dead weights stay dead, or only start at zero"),
    "model.context_density": Setting(0.05, _up_to_one, "scales the initial dendrite weights"),
    "model.activation": Setting("kwta", choice("kwta", "relu"), "the ADN's activation"),
    "model.frozen_dendrites": Setting(False, boolean, "dendrites keep their initial weights"),
    "model.pruning": Setting(0.0, _below_one, "share of dead weights in mlp and dense"),
    "model.modules": Setting(None, optional(_widths), "modular: modules per layer; none: to fit"),
    "model.slots": Setting(None, optional(_widths), "shared: slots per layer; none: to fit"),
    "model.pool": Setting(None, optional(integer()), "shared: modules in the pool; none: to fit"),
    "model.module_inputs": Setting(None, optional(integer(1, 64)), "none: the widest gate's"),
    "model.module_hidden": Setting(12, integer(), "hidden units of a module"),
    "model.temperature": Setting(DEFAULT_TEMPERATURE, _positive,
        "of the selections' gradient"),
    "model.gumbel_noise": Setting(False, boolean, "noise on the selection logits in training"),
    "model.annealing_steps": Setting(None, optional(integer(1, 10**9)),
        "picks in training fade from soft to hard over so many steps, again and again"),
    "model.frozen_modules": Setting(False, boolean, "only the selections train"),
    "model.true_routing": Setting(False, boolean, "fix the routing to the tasks' graphs"),
    "model.outputs_from_all_layers": Setting(False, boolean, "not only from the last"),

    "train.protocol": Setting("continual", choice(*PROTOCOLS),
        "one task after another, all at once, or one pass with no boundaries"),
    "train.engine": Setting("auto", choice(*ENGINES), "how steps are computed"),
    "train.precision": Setting("float32", choice(*PRECISIONS), "of matrix products"),
    "train.loss": Setting(None, optional(_loss),
        "none: the tasks' own; squared_error and absolute_error do regression; or your own"),
    "train.optimizer": Setting("adamw", _optimizer,
        "adam and sgd couple the decay; or an Optax optimiser, or a function of the rate"),
    "train.learning_rate": Setting(5e-4, _positive, "of all but the selection logits"),
    "train.selection_rate": Setting(0.1, _positive, "of the modular nets' selection logits"),
    "train.module_selection_rate": Setting(None, optional(_positive),
        "of the logits that pick a module of the pool; none: selection_rate"),
    "train.weight_decay": Setting(1e-6, number(), "on all parameters"),
    "train.schedule": Setting("constant", choice(*SCHEDULES, own=callable),
        "of the rate, over each task's max_epochs; or a function from 0..1 to a factor"),
    "train.clip_norm": Setting(None, optional(_positive), "the gradient's largest global norm"),
    "train.init_from": Setting(None, optional(path),
        "a run folder; each run starts from the finished one of its variant and seed"),
    "train.first_task": Setting(None, optional(integer(0)),
        "earlier tasks are only tested; none: 0, or the first that init_from adds"),
    "train.betas": Setting((0.9, 0.98), several(_below_one, 2, 2), "Adam's decay rates"),
    "train.reset_optimizer": Setting(True, boolean, "a fresh optimiser state for each task"),
    "train.batch_size": Setting(32, optional(integer(), "full"), "rows per step, or full"),
    "train.max_epochs": Setting(100, integer(1, 10**7), "the cap per task"),
    "train.restarts": Setting(1, integer(1, 100_000),
        "multi-task: starts side by side, of which the best is kept"),
    "train.keep_epoch": Setting(None, optional(choice(*EPOCH_RULES)),
        "multi-task: validation stops early; none: fit, by training and validation rows together"),
    "train.target_accuracy": Setting(0.99, optional(_score),
        "validation score that ends a task; none: always max_epochs"),
    "train.stop_at_zero_loss": Setting(False, boolean,
        "an epoch without any loss ends a task too, as under hinge loss it teaches nothing"),
    "train.learned_accuracy": Setting(0.95, _score,
        "multi-task: the score that a run needs on every split to count as learned"),
    "train.strategy": Setting(("none",), several(_strategy), "one or several, or your own"),
    "train.si_strength": Setting(1.0, number(), "factor on SI's penalty"),
    "train.si_damping": Setting(0.1, _positive,
        "added to SI's squared displacement"),
    "train.ewc_strength": Setting(1000.0, number(), "EWC's λ"),
    "train.ewc_rows": Setting(256, integer(), "rows per task that estimate the Fisher"),
    "train.replay_capacity": Setting(1000, integer(), "rows in the buffer, of all tasks together"),
    "train.derpp_alpha": Setting(1.0, number(), "factor on the change of stored logits"),
    "train.derpp_beta": Setting(0.5, number(), "factor on the loss of stored labels"),
    "train.agem_rows": Setting(None, optional(integer()),
        "drawn from the buffer for the reference gradient; none: a batch's"),
    "train.lwf_strength": Setting(1.0, number(), "factor on the distillation loss"),
    "train.lwf_temperature": Setting(2.0, _positive, "divides the distilled logits"),
    "train.xdg_fraction": Setting(0.8, _below_one,
        "share of the units that a task silences"),
    "train.protect_neurons": Setting(None, optional(integer()),
        "that a task keeps per layer; none: twice the winners, or an equal share if less"),
    "train.protect_candidates": Setting(None, optional(integer()),
        "free neurons per layer that a task starts with; none: all"),

    "record.evaluate": Setting("all", choice(*EVALUATIONS),
        "what is tested after a task: all, those seen, or with ends itself and at last all"),
    "record.test_every": Setting(None, optional(integer()),
        "steps between the tests of a stream; none: about 20 tests"),
    "record.probes": Setting((), several(_probe, 0), "probes to record, ours or your own"),
    "record.every": Setting(1, integer(), "epochs between the readings of per-epoch probes"),
    "record.weights": Setting(True, boolean, "save each run's trained net"),
}

# These keys say which runs a folder holds, and may grow. The settings say what a run is.
SELECTORS = {
    "variants": Setting(("mlp", "u_u", "u_c", "c_u", "c_c"), several(text), "the models to train"),
    "seeds": Setting(3, integer(1, 100_000), "how many seeds"),
    "first_seed": Setting(0, integer(0, 2**31 - 100_001), "the first of them"),
}
# fmt: on
