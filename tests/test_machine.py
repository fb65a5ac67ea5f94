"""Threads, memory limits and LAPACK, as their documentation describes them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from epgp.compute import blas, memory
from epgp.compute.bounded import bounded_step
from tests.seeds import seeded


def blas_threads():
    return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}


def test_overlapping_threads_leave_blas_as_they_found_it():
    entered, released = threading.Event(), threading.Event()

    def outlast():
        with blas.one_thread_pool():
            entered.set()
            released.wait()

    # From a thread that ends, since threadpoolctl lets only the first living one change the limit.
    with ThreadPoolExecutor(1) as pool:
        limit = pool.submit(threadpool_limits, 2, "blas").result()
    with limit:
        before, other = blas_threads(), threading.Thread(target=outlast)
        with blas.one_thread_pool():
            other.start()
            entered.wait()
            inside = blas_threads()
        released.set()
        other.join()
        assert inside <= {1}
        assert blas_threads() == before


@pytest.mark.parametrize(("setting", "count"), [("", 8), ("3", 3)])
def test_cores_are_used_beside_a_blas_that_cannot_be_seen(monkeypatch, setting, count):
    monkeypatch.setattr(blas, "_libraries", lambda: ThreadpoolController().select(user_api="none"))
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    with blas.one_thread_pool():
        assert blas.spare_threads() == count


@pytest.mark.parametrize("level", ["", "batch", "batch/job_7", "batch/job_7/step_0"])
@pytest.mark.parametrize(
    ("controller", "name"), [("", "memory.max"), ("memory", "memory.limit_in_bytes")]
)
def test_the_limit_of_any_enclosing_group_counts(tmp_path, monkeypatch, controller, name, level):
    (tmp_path / "cgroup").write_text(f"3:cpu:/other\n0:{controller}:/batch/job_7/step_0\n")
    (own := tmp_path / controller / "batch/job_7/step_0").mkdir(parents=True)
    (own / name).write_text("max\n")
    (tmp_path / controller / level / name).write_text("1000000\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.usable_memory() == 800_000


@seeded(10)
def test_a_step_is_newtons_where_rounding_has_made_the_hessian_indefinite(seed):
    rng = np.random.default_rng(seed)
    rows, scales = rng.normal(size=(3, 6)), 10 ** rng.uniform(-3, 3, 6)
    hessian = (rows.T @ rows - 1e-8 * np.eye(6)) * np.outer(scales, scales)
    gradient = hessian @ (best := rng.normal(size=6) / scales)
    step = bounded_step(hessian, -gradient, -100 / scales, 100 / scales)
    np.testing.assert_allclose(rows @ (step * scales), rows @ (best * scales), atol=1e-5)
