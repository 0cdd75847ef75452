"""The compilation cache is private, keeps only our programs, and recovers from a kill."""

import contextlib
import stat

import jax
import numpy as np
import pytest
from jax._src.lru_cache import LRUCache

import adn_jax as adn
from adn_jax import cache
from tests.helpers import tiny, train

LEAST_SECONDS = "jax_persistent_cache_min_compile_time_secs"


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Our folder, for a user who has not set up JAX's cache."""
    monkeypatch.setenv("ADN_JAX_CACHE", str(tmp_path))
    before = {n: jax.config.values[n] for n in ("jax_compilation_cache_dir", LEAST_SECONDS)}
    cache._configure({"jax_compilation_cache_dir": None, LEAST_SECONDS: 0.0})
    yield tmp_path / "programs"
    cache._configure(before)


def compile_with(rows):
    jax.jit(lambda weight: weight * rows)(np.float32(2))


@pytest.mark.parametrize("fails", [False, True])
def test_a_program_that_is_compiled_afterwards_is_not_kept(programs, fails):
    before = dict(jax.config.values)
    with contextlib.suppress(ZeroDivisionError), cache.use_compilation_cache():
        with cache.use_compilation_cache():
            jax.config.update(LEAST_SECONDS, 0.0)
        compile_with(np.arange(3.0))
        if fails:
            raise ZeroDivisionError
    compile_with(np.arange(4.0))
    assert len(list(programs.glob("*-cache"))) == 1
    assert jax.config.values == before


@pytest.mark.slow
def test_a_run_leaves_jax_s_config_as_it_was(programs):
    before, during = dict(jax.config.values), set()
    config = tiny({"variants": "mlp", "train.max_epochs": 1})
    train(config, on_scalars=lambda *_: during.add(jax.config.jax_compilation_cache_dir))
    adn.dry_run(config)
    with pytest.raises(adn.InputError, match="one run needs"):
        train(config, memory_gb=1e-6)
    assert during == {str(programs)} and jax.config.values == before


def test_a_folder_that_all_could_read_becomes_private(programs):
    programs.mkdir(0o755)
    with cache.use_compilation_cache():
        assert stat.S_IMODE(programs.stat().st_mode) == 0o700


def test_an_entry_without_its_time_is_dropped(programs):
    kept = LRUCache(str(programs), max_size=1000)
    kept.put("whole", b"program")
    (programs / "killed-cache").write_bytes(b"prog")
    with cache.use_compilation_cache():
        kept.put("later", b"another")
    assert list(map(kept.get, ["whole", "killed", "later"])) == [b"program", None, b"another"]
