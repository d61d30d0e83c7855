"""The default thread count, on fixture trees of /proc and /sys."""

import os
import subprocess

import pytest

NO_LIMIT = 2**31 - 1
CPUS = sorted(os.sched_getaffinity(0))


def count(build, root, files, cpus=CPUS):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    command = ["taskset", "-c", ",".join(map(str, cpus)), build / "tests/count_cores", root]
    return tuple(map(int, subprocess.check_output(command).split()))


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, NO_LIMIT),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/a/b\n", {"a/b/cpu.max": "800000 100000\n", "a/cpu.max": "50000 100000\n"}, 1),
        ("0::/a\n", {"b/cpu.max": "50000 100000\n"}, NO_LIMIT),
        (
            "4:cpu,cpuacct:/a\n",
            {"cpu/a/cpu.cfs_quota_us": "400000\n", "cpu/a/cpu.cfs_period_us": "100000\n"},
            4,
        ),
        (
            "4:cpu,cpuacct:/a\n",
            {"cpu/a/cpu.cfs_quota_us": "-1\n", "cpu/a/cpu.cfs_period_us": "100000\n"},
            NO_LIMIT,
        ),
        ("5:cpuset:/a\n", {"cpu/a/cpu.cfs_quota_us": "1\n", "cpu/a/cpu.cfs_period_us": "1\n"}, NO_LIMIT),
        ("nonsense", {}, NO_LIMIT),
    ],
)
def test_cgroup_quotas(build, tmp_path, membership, files, limit):
    tree = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    assert count(build, tmp_path, tree) == (limit, min(limit, len(CPUS)))


def test_affinity_counts(build, tmp_path):
    assert count(build, tmp_path, {}, CPUS[:1]) == (NO_LIMIT, 1)


def test_the_threads_of_a_core_count_once(build, tmp_path):
    siblings = ",".join(map(str, CPUS))
    tree = {f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list": siblings for cpu in CPUS}
    assert count(build, tmp_path, tree) == (NO_LIMIT, 1)
