import pytest

from kraino import KrainoError
from kraino.runtime import backend, devices


@pytest.fixture
def cgroup_root(tmp_path, monkeypatch):
    """The cgroups of a process in `job/step`, on a machine with 64 cores."""
    (tmp_path / "own").write_text("1:cpu:/\n0::/job/step\n")
    monkeypatch.setattr(devices, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(devices, "_PROCESS_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(devices, "_read_cpu_quotas", devices._read_cpu_quotas.__wrapped__)
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    monkeypatch.delenv("KRAINO_THREADS", raising=False)
    return tmp_path


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "12800000 100000"}, 64),
        ({"job/cpu.max": "300000 100000", "job/step/cpu.max": "800000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_cores_obey_the_cgroup_quota(cgroup_root, files, expected):
    for name, content in files.items():
        (cgroup_root / name).parent.mkdir(parents=True, exist_ok=True)
        (cgroup_root / name).write_text(content + "\n")
    assert devices.get_core_count() == expected


def test_the_variable_sets_the_thread_count(cgroup_root, monkeypatch):
    monkeypatch.setenv("KRAINO_THREADS", "5")
    assert devices.get_core_count() == 5
    for value in ("0", "-2", "many"):
        monkeypatch.setenv("KRAINO_THREADS", value)
        with pytest.raises(KrainoError, match="KRAINO_THREADS must be a positive integer"):
            devices.get_core_count()


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        ({"libcuda.so.1"}, False),
        ({"nvidia-cuda-runtime-cu12"}, False),
        ({"libcuda.so.1", "nvidia-cuda-runtime-cu12"}, True),
        ({"libcuda.so.1", "libcudart.so.12"}, True),
    ],
)
def test_a_driver_alone_is_no_reason_to_import_tensorflow(monkeypatch, present, expected):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(backend, "_can_load", present.__contains__)
    monkeypatch.setattr(backend, "_is_installed", present.__contains__)
    assert backend._tensorflow_may_find_gpu() == expected
