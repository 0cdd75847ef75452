"""Messages name arguments to a direct caller, and config keys to the user of a config."""

import ast
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import adn_jax as adn
from adn_jax import readers, tasks
from adn_jax.config.messages import naming_config_keys, with_config_keys
from tests.data_files import write

X = np.eye(10)
PARITY = tasks.parity(0, num_samples=10)


@pytest.mark.parametrize(
    ("function", "arguments", "for_a_config"),
    [
        (tasks.parity, {"seed": 0, "num_bits": 6}, "task.num_bits or set task.supports=random"),
        (tasks.parity, {"seed": 0, "num_samples": 10**9}, "task.num_samples=1000000000 times"),
        (tasks.parity, {"seed": 0, "train_fraction": 1}, "task.train_fraction=1 leaves no"),
        (tasks.modular_addition, {"seed": 0, "primes": [503]}, "task.primes has 503"),
        (tasks.labelled_tasks, {"data": []}, "task.source has no tasks"),
        (tasks.labelled_tasks, {"data": [(X, X[0] / 2)]}, "set train.loss=squared_error"),
        (tasks.labelled_tasks, {"data": [(X, ["a"] * 10)], "regression": True}, "train.loss"),
        (tasks.with_cues, {"tasks": PARITY, "scenario": "class"}, "task.scenario=class needs"),
        (
            tasks.with_cues,
            {"tasks": PARITY, "context_size": 30},
            "raise task.context_size and task.task_vector_size, or lower task.vector_ones",
        ),
        (tasks.cue_vectors, {"rng": None, "num_tasks": 21}, None),
    ],
)
def test_an_error_names_arguments_that_the_function_takes(function, arguments, for_a_config):
    if function is tasks.labelled_tasks:
        arguments = arguments | {"train_fraction": 0.6, "split_seed": 0}
    with pytest.raises(adn.InputError) as raised:
        function(**arguments)
    named = set(re.findall(r"`(\w+)[^`]*`", str(raised.value)))
    assert named and named <= set(inspect.signature(function).parameters)
    if for_a_config:
        assert for_a_config in with_config_keys(str(raised.value))


def texts_in(path):
    """Returns the string literals of a source file, apart from its docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node for node in nodes if isinstance(node, ast.Constant)]
    return [n.value for n in constants if isinstance(n.value, str) and n not in docstrings]


def test_no_message_names_a_key_and_every_argument_has_one():
    sources = [path for own in (tasks, readers) for path in Path(own.__file__).parent.glob("*.py")]
    text = "\n".join(text for path in sources for text in texts_in(path))
    assert not re.findall(r"\b(?:task|train|model)\.(?!bin\b)\w+|--\w+", text)
    names = set(re.findall(r"`([\w.]+)[=`]", text)) - {"distinct_classes"}
    without_key = {name for name in names if "`" in with_config_keys(f"`{name}`")}
    assert without_key == {"size", "ones"}  # `with_cues` replaces these two.
    assert with_config_keys("`distinct_classes=True`") == "task.scenario=class"


def test_warnings_name_keys_only_while_a_config_is_in_use(caplog):
    data = [(np.eye(30), np.arange(30))]
    with naming_config_keys():
        with naming_config_keys():
            tasks.labelled_tasks(data, 0.6, 0, names=["100%s"])
        tasks.labelled_tasks(data, 0.6, 0)
    tasks.labelled_tasks(data, 0.6, 0)
    fixes = [message.rpartition(" set ")[2] for message in caplog.messages]
    assert fixes == ["train.loss=squared_error", "train.loss=squared_error", "`regression=True`"]


def test_the_command_names_keys_in_a_readers_warning_and_error(tmp_path, adn_command, refused):
    rows = "".join(f"{row},0,{row % 2}\n" for row in range(20))
    path = write(tmp_path / "a.csv", "a,task,kind\n" + rows)
    command = ["run", "own_data", f"--config.task.files={path}", "--seeds=1", "--dry-run"]
    assert "set task.label_column to one of a, task, kind" in refused(*command)
    code, _, warning = adn_command(*command, "--config.task.label_column=kind", "--variant=mlp")
    assert code == 0 and "set task.task_column=task" in warning
