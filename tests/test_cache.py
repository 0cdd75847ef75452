"""The compilation cache recovers from a kill."""

import jax
from jax._src.lru_cache import LRUCache

from adn_jax.cache import use_compilation_cache


def test_an_entry_without_its_time_is_dropped(tmp_path, monkeypatch):
    cache = LRUCache(str(tmp_path / "programs"), max_size=1000)
    cache.put("whole", b"program")
    (tmp_path / "programs" / "killed-cache").write_bytes(b"prog")
    monkeypatch.setenv("ADN_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr(type(jax.config), "values", {"jax_compilation_cache_dir": None})
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    use_compilation_cache()
    cache.put("later", b"another")
    assert list(map(cache.get, ["whole", "killed", "later"])) == [b"program", None, b"another"]
