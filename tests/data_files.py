"""Small data files, and the settings that read them."""

import gzip

import numpy as np

import adn_jax as adn
from adn_jax.config.data_cache import DataCache
from adn_jax.config.study import check_config
from adn_jax.config.sweeps import Run
from adn_jax.readers.labelled_files import datasets_of, sources_in
from adn_jax.tasks.datasets import Columns


def study_of(*files, source="files", **changes):
    """The study of an MLP without cues on some files. `changes` are keys of `task`."""
    values = {f"task.{key}": value for key, value in ({"standardise": False} | changes).items()}
    values |= {"task.source": source, "task.files": files, "task.task_vector": "none"}
    return check_config(adn.preset("own_data", values | {"variants": "mlp"}))


def first_tasks(study, seed=0):
    return study.tasks(Run(study.conditions[0], seed))


def tasks_of(*files, **changes):
    return first_tasks(study_of(*files, **changes))


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_table(path, header, rows, delimiter=","):
    lines = [delimiter.join(map(str, row)) for row in rows]
    return write(path, "\n".join([header] * bool(header) + lines) + "\n")


def write_idx(path, array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">i4").tobytes()
    data = header + array.astype("u1").tobytes()
    return write(path, gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)


def blocks(count, seed=0):
    """Images of four classes, each a bright block of its own on noise."""
    labels = np.arange(count) % 4
    noise = np.random.RandomState(seed).randint(0, 40, (count, 4, 8))
    return (noise + 200 * np.eye(4)[labels][..., None]).astype("u1"), labels


def write_images(folder, counts=(400, 100)):
    folder.mkdir()
    for split, count in zip(("train", "t10k"), counts, strict=True):
        pixels, labels = blocks(count, seed=count)
        write_idx(folder / f"{split}-images-idx3-ubyte.gz", pixels)
        write_idx(folder / f"{split}-labels-idx1-ubyte", labels)
    return folder


def dataset_of(path, *labels, **columns):
    """One file as training reads it, with its warnings logged."""
    sources = list(sources_in([path], Columns(labels, **columns)))
    (dataset,) = datasets_of(sources, None, DataCache().warn)
    return dataset
