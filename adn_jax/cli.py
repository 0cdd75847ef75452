"""The `adn` command: a thin layer over the public functions."""

import argparse
import gc
import io
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from adn_jax.cache import use_compilation_cache
from adn_jax.config.config_dicts import Config
from adn_jax.config.header import versions
from adn_jax.config.messages import naming_config_keys
from adn_jax.config.presets import PRESETS, load_config
from adn_jax.config.schema import SELECTORS, SETTINGS
from adn_jax.config.study import check_config
from adn_jax.config.sweeps import with_flags
from adn_jax.errors import InputError, Interrupted, RunError, listed
from adn_jax.readers.new_rows import read_new_rows
from adn_jax.results.comparison import best_run
from adn_jax.results.conditions import by_condition, show
from adn_jax.results.entry import Entry, final_validation, is_whole
from adn_jax.results.predictor import Predictor
from adn_jax.results.results import Results, load_run
from adn_jax.store.content import MISSING, name_of
from adn_jax.store.outputs import refuse_inputs
from adn_jax.sweep import hosts, runner
from adn_jax.sweep.machine import use_own_gpus
from adn_jax.sweep.progress import log_to_stderr
from adn_jax.training.anatomy import SUBNET_SHARE

_OPTIONS = (
    "devices",
    "runs_per_device",
    "memory_gb",
    "checkpoint_seconds",
    "quiet",
    "tensorboard",
    "shard",
)
_REOPENING = ("probe", "predict", "export")  # These may have to be told where data has moved.
_CONFIG_HELP = "Any setting is changed by --config.KEY=VALUE; 'adn show PRESET' lists them."
_MOVED_HELP = "If the data has moved, give its new place as --config.task.files=PATH."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see '{self.prog} --help'")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="adn", description="Train networks that hold several tasks.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(
        action: Callable[[argparse.Namespace], int], summary: str, epilog: str | None = None
    ) -> argparse.ArgumentParser:
        name = action.__name__.strip("_")
        added = commands.add_parser(name, help=summary, description=summary, epilog=epilog)
        added.set_defaults(action=action)
        return added

    run = command(_run, "train a sweep, or resume it", _CONFIG_HELP)
    add = run.add_argument
    add("preset", metavar="PRESET_OR_FILE", help="see 'adn list'; or a file with get_config()")
    add("--out", metavar="DIR", help="the run folder (default: runs/PRESET)")
    add("--variant", action="append", metavar="V[,V...]", help="default: all of the preset's")
    add("--seeds", metavar="N", help="how many seeds")
    add("--first-seed", metavar="S", help="the first of them")
    add("--sweep", action="append", metavar="KEY=V1,V2", help="repeatable; a list is (A,B),(C,D)")
    add("--dry-run", action="store_true", help="check everything and print the plan")
    add("--quiet", action="store_true", help="no progress, only warnings")
    add("--tensorboard", action="store_true", help="write live scalars to DIR/tensorboard")
    add("--devices", type=int, metavar="N", help="default: all; on CPU, one per core")
    add("--runs-per-device", type=int, metavar="N", help="most runs in one vmap")
    add("--memory-gb", type=float, metavar="GB", help="default: 80%% of the device's or host's")
    add(
        "--checkpoint-seconds", type=float, metavar="S", help="default: 60, or more if slow to save"
    )
    add = run.add_argument_group("several workers").add_argument
    add("--shard", metavar="I/N", help="train only part I of N, from 0; needs no coordinator")
    add("--coordinator", metavar="HOST:PORT", help="an address of process 0")
    add("--num-processes", type=int, metavar="N", help="how many processes join it")
    add("--process-id", type=int, metavar="I", help="which of them this is, from 0")
    add("--cluster", choices=hosts.CLUSTERS, help="detect the three above instead")
    command(_list, "list the presets")
    showing = command(_show, "print a config, with what each key means", _CONFIG_HELP)
    showing.add_argument("preset", metavar="PRESET_OR_FILE")
    add = command(_probe, "measure the trained models of a run folder", _MOVED_HELP).add_argument
    add("folder", metavar="DIR")
    add("--config", metavar="FILE", help="the config file, if it has models or tasks of your own")
    add("--share", type=float, default=SUBNET_SHARE, help="of a layer in a task's active subnet")
    add = command(_predict, "write a trained net's labels for the rows of a file").add_argument
    _add_choice_of_net(add)
    add("file", metavar="FILE", help="a table, NumPy or IDX file; it need not have labels")
    add("--out", metavar="FILE.csv", required=True, help="where to write a line for each row")
    add("--task-column", metavar="NAME", help="default: that of training, if the file has it")
    add("--keep", metavar="A,B", help="further columns of the file, to copy to the output")
    add("--quiet", action="store_true", help="no progress, only warnings")
    add = command(_export, "write a trained net as one file that needs only JAX").add_argument
    _add_choice_of_net(add)
    add("--out", metavar="FILE", help="default: DIR/RUN.jax")
    add = command(_report, "write an HTML page, tables and figures that compare runs").add_argument
    add("folders", nargs="+", metavar="DIR")
    add("--out", metavar="DIR", help="default: the first folder's report/")
    add("--columns", metavar="A,B", help="of table.tex and table.md, such as 'final AA,task 0'")
    add("--percent", action="store_true", help="write their scores as percentages")
    return parser


def _add_choice_of_net(add: Callable[..., object]) -> None:
    add("folder", metavar="DIR")
    add("--task", metavar="T", help="of all rows: its name, or else its number from 0")
    add("--run", metavar="NAME", help="as in DIR/runs; default: the best by validation")
    add("--variant", metavar="V", help="take the best run of this variant")
    add("--seed", type=int, metavar="S", help="take the best run of this seed")
    add("--config", metavar="FILE", help="the config file, if it has a model or gates of your own")


def _split_config_flags(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    rest, changes = [], {}
    arguments = iter(argv)
    for argument in arguments:
        if not argument.startswith("--config."):
            rest.append(argument)
            continue
        key, equals, value = argument.removeprefix("--config.").partition("=")
        if not equals and (value := next(arguments, "--")).startswith("--"):
            raise InputError(f"{argument} has no value; write {argument}=VALUE")
        changes[key] = value
    return rest, changes


def _sweep(flags: Sequence[str]) -> dict[str, list[str]]:
    sweep: dict[str, list[str]] = {}
    for flag in flags:
        key, _, values = flag.partition("=")
        options = re.findall(r"\s*(\([^()]*\)|\[[^][]*\]|[^,]+)", values)
        sweep.setdefault(key.strip().removeprefix("config."), []).extend(options)
    return sweep


def _config(args: argparse.Namespace) -> Config:
    chosen = {"seeds": args.seeds, "first_seed": args.first_seed}
    chosen["variants"] = args.variant and ",".join(args.variant)
    changes = args.changes | {key: value for key, value in chosen.items() if value is not None}
    config = load_config(args.preset, changes)
    config.sweep = with_flags(config.sweep, changes, _sweep(args.sweep or ()))
    return config


def _run(args: argparse.Namespace) -> int:
    options = {name: getattr(args, name) for name in _OPTIONS}
    address = (args.coordinator, args.num_processes, args.process_id)
    is_joined = bool(args.cluster) or address != (None, None, None)
    # These are checked before the hosts wait for each other.
    runner.Options.checked(options, is_joined)
    out = runner.local_folder(args.out or Path("runs", Path(args.preset).stem))
    log_to_stderr(args.quiet)
    use_own_gpus()  # A config file may start JAX.
    with runner.stopping_at_sigterm():
        if is_joined:
            hosts.join_hosts(*address, cluster=args.cluster)
        job = hosts.current_hosts()
        with job.together():
            if args.dry_run:
                print("\n".join(runner.dry_run(_config(args), out, **options)))
                return 0
            results = runner.run(_config(args), out, **options)
    if job.number == 0:
        _print_results(results)
    is_whole = not results.header.get(MISSING)
    if is_whole and results.runs and all(run["status"] == "diverged" for run in results.runs):
        raise RunError("every run diverged; try a lower train.learning_rate")
    return 0


def _print_results(results: Results) -> None:
    from adn_jax.report import as_text, plots, save_figure, summary_table
    from adn_jax.report.tables import missing_note

    print(as_text(summary_table(results)), flush=True)
    if note := missing_note(results):
        # It draws no figures, which could replace those of a shard that has seen every run.
        print(note)
    elif os.access(results.path, os.W_OK) and not any(map(results.outdated, results.runs)):
        for name, figure in plots.main_figures(results).items():
            print(f"saved {save_figure(figure, results.path / name)}", file=sys.stderr)


def _list(args: argparse.Namespace) -> int:
    width = max(map(len, PRESETS))
    print("\n".join(f"{name:{width}}  {summary}" for name, (summary, _) in PRESETS.items()))
    return 0


def _show(args: argparse.Namespace) -> int:
    given = load_config(args.preset, args.changes)
    given.sweep = with_flags(given.sweep, args.changes, {})
    config = check_config(given).to_json()
    for key, setting in (SELECTORS | SETTINGS).items():
        group, _, name = key.rpartition(".")
        print(f"{f'{key} = {show(config.get(group, config)[name])}':42}  # {setting.doc}")
    for key, values in config["sweep"].items():
        print(f"sweep {key} = {' | '.join(map(show, values))}")
    return 0


def _probe(args: argparse.Namespace) -> int:
    from adn_jax.report import as_text
    from adn_jax.report.probing import probe_folder

    log_to_stderr(quiet=True)
    config = load_config(args.config, args.changes) if args.config else None
    files = args.changes.get("task.files")
    summary, formulas = probe_folder(args.folder, config, files, args.share)
    print(as_text(summary), *map(str.rstrip, formulas), sep="\n\n")
    print(f"saved {Path(args.folder, 'probes')}", file=sys.stderr)
    return 0


def _chosen_net(args: argparse.Namespace) -> tuple[Results, Entry, Predictor]:
    results = load_run(args.folder)
    runs = results.select(args.variant, args.seed)
    if args.run:
        runs = [run for run in runs if name_of(run) == args.run.removesuffix(".npz")]
    if results.runs and not runs:
        names = listed(list(map(name_of, results.runs)))
        raise InputError(f"no run of {args.folder} matches --run, --variant and --seed: {names}")
    run = runs[0] if len(runs) == 1 else best_run(runs)
    config = load_config(args.config, args.changes) if args.config else None
    predictor = results.predictor(run, config, args.changes.get("task.files"))
    return results, run, predictor


def _say_which(run: Entry) -> str:
    facts = [*by_condition([run]), f"seed {run['seed']}"]
    if (score := final_validation(run)) is not None:
        rows = "validation" if not is_whole(run) else "online" if "steps" in run else "training"
        facts.append(f"{rows} {run.get('score', 'accuracy')} {score:.4f}")
    return f"run {name_of(run)} ({', '.join(facts)})"


@naming_config_keys()
@use_compilation_cache()
def _predict(args: argparse.Namespace) -> int:
    from adn_jax.report.predictions import wanted_columns, write_predictions

    log_to_stderr(args.quiet)
    path, out = Path(args.file), runner.local_folder(args.out)
    if not path.exists():
        raise InputError(f"{path} does not exist; give the file of rows to predict on")
    results, run, predictor = _chosen_net(args)
    refuse_inputs(out, results.header, filter(None, [path, args.config]))
    settings = results.reopener().condition(run).settings
    keep = [name.strip() for name in args.keep.split(",")] if args.keep else []
    wanted = wanted_columns(predictor, settings, args.task, args.task_column, keep)
    summary = write_predictions(predictor, read_new_rows(path, wanted), out, args.task)
    print(f"{_say_which(run)}: {summary}")
    print(f"saved {out}", file=sys.stderr)
    return 0


def _export(args: argparse.Namespace) -> int:
    log_to_stderr(quiet=True)
    results, run, predictor = _chosen_net(args)
    out = runner.local_folder(args.out or results.path / f"{name_of(run)}.jax")
    refuse_inputs(out, results.header, filter(None, [args.config]))
    predictor.export(out, args.task)
    takes_task = predictor.needs_task and args.task is None
    print(_say_which(run))
    print(f"it needs: pip install 'jax>={versions()['jax']}' flatbuffers")
    print(f"call(rows{', task' if takes_task else ''}) on {predictor.wanted.width} columns")
    columns = predictor.exported_columns
    is_plain = columns == list(map(str, range(len(columns))))
    described = {"columns": not is_plain and columns, "outputs": predictor.classes}
    for title, names in (described | {"tasks": takes_task and predictor.task_names}).items():
        if names:
            print(f"{title}: {json.dumps(names, ensure_ascii=False)}")
    print(f"saved {out}", file=sys.stderr)
    return 0


def _report(args: argparse.Namespace) -> int:
    from adn_jax.report import write_report

    out = args.out or Path(args.folders[0], "report")
    columns = [name.strip() for name in args.columns.split(",")] if args.columns else None
    print(write_report(args.folders, out, columns, args.percent))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 2 on bad input, 1 on a failed run, and 128 + a stopping signal."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows console may lack κ or ±.
        sys.stdout.reconfigure(errors="replace")
    if argv is None:  # Tracing would set off many collections, which visit all that is imported.
        gc.freeze()
        gc.set_threshold(20_000)
    try:
        rest, changes = _split_config_flags(sys.argv[1:] if argv is None else argv)
        args = _parser().parse_args(rest, argparse.Namespace(changes=changes))
        unused = changes.keys() - ({"task.files"} if args.command in _REOPENING else set())
        if unused and args.command not in ("run", "show") and not getattr(args, "config", None):
            raise InputError(f"'adn {args.command}' takes no --config.{min(unused)}; remove it")
        return args.action(args)
    except Interrupted as stop:
        print(f"adn: {stop}", file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except Exception as error:
        if os.environ.get("ADN_JAX_TRACEBACK"):
            raise
        message = " ".join(str(error).split())
        if not isinstance(error, InputError | RunError):
            message = f"{type(error).__name__}: {message:.400} (ADN_JAX_TRACEBACK=1 shows where)"
        print(f"adn: error: {message}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
