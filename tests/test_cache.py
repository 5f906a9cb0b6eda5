"""The cache's limit, and a full disk under it."""

import errno
import os
import time
from unittest.mock import Mock

import pytest
from kernelqd.runtime import cache as caching
from kernelqd.search.errors import explained

BLOCK = b"x" * 4096


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """With room for ten blocks, of which an eviction leaves nine."""
    monkeypatch.setattr(caching, "cache_folder", lambda: tmp_path)
    monkeypatch.setenv("KERNELQD_CACHE_GB", str(10.1 * len(BLOCK) / 2**30))
    return tmp_path


def aged(path, hours):
    os.utime(path, (then := time.time() - 3600 * hours, then))
    return path


def entry(path, hours):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(BLOCK)
    return aged(path, hours)


def test_the_least_recently_used_entries_go_and_other_files_stay(cache):
    files = [entry(cache / f"{n:032x}.{('so', 'cuda', 'jit.zip')[n % 3]}", 20 - n) for n in range(12)]
    others = [entry(cache / name, 99) for name in ("mine.so", "modules/mine/kernel.py")]
    aged(others[1].parent, 99)
    assert caching.is_cached(files[0])
    caching.publish(BLOCK, new := cache / f"{99:032x}.so")
    assert [file for file in files if not file.exists()] == files[1:5]
    assert all(file.exists() for file in (new, *others))
    assert not caching.is_cached(files[1])


def test_what_is_in_use_stays_whatever_the_limit(cache):
    held = aged(caching.publish_module(f"held_{'0' * 12}", {"a/kernel.py": BLOCK}), 9)
    left = aged(entry(cache / f"modules/left_{'0' * 12}/kernel.py", 5).parent, 5)
    caching.publish(20 * BLOCK, new := cache / f"{1:032x}.so")
    assert ((held / "a/kernel.py").exists(), left.exists(), new.exists()) == (True, False, True)


def test_eviction_needs_no_flock(cache, monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOSYS, "Function not implemented")))
    old = entry(cache / f"{0:032x}.so", 0)
    assert caching.is_cached(old)
    aged(old, 1)
    caching.publish(20 * BLOCK, cache / f"{1:032x}.so")
    assert not old.exists()


def test_a_limit_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("KERNELQD_CACHE_GB", "lots")
    with pytest.warns(UserWarning, match="KERNELQD_CACHE_GB"):
        assert caching.cache_limit() == 2 << 30


@pytest.mark.parametrize("step", ["pathlib.Path.mkdir", "tempfile.mkstemp", "pathlib.Path.replace"])
def test_a_full_disk_is_named_at_any_step(cache, monkeypatch, step):
    monkeypatch.setattr(step, Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(OSError) as raised:
        caching.publish_module("name", {"kernel.py": BLOCK})
    assert all(text in str(explained(raised.value)) for text in ("disk is full", str(cache), "KERNELQD_CACHE"))
    assert not any(path.is_file() for path in cache.rglob("*"))
