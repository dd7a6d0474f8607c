import psutil

from inference.host.budget import cgroup_limits, memory_budget
from inference.settings import HostSettings


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_the_setting_is_in_gib():
    assert memory_budget(HostSettings(memory_gb=1.5)) == 3 * 2**29


def test_the_default_leaves_memory_for_the_system():
    assert 0 < memory_budget(HostSettings()) < psutil.virtual_memory().total


def test_the_limit_of_a_parent_cgroup_counts(tmp_path):
    files = {
        "proc/self/cgroup": "0::/team/russet\n",
        "sys/fs/cgroup/team/russet/memory.max": "max\n",
        "sys/fs/cgroup/team/memory.max": "4096\n",
    }
    assert list(cgroup_limits(tree(tmp_path, files))) == [4096]


def test_a_container_finds_its_version_1_limit_at_the_root(tmp_path):
    files = {
        "proc/self/cgroup": "5:cpu:/docker/abc\n4:memory:/docker/abc\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "8192\n",
    }
    assert list(cgroup_limits(tree(tmp_path, files))) == [8192]


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert list(cgroup_limits(tmp_path)) == []
