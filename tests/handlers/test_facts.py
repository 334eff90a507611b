import os
import threading

import msgspec
import psutil

from consortium.handlers import facts


def test_facts_describe_this_host():
    found = msgspec.json.decode(msgspec.json.encode(facts.collect_facts()))
    assert (found["hostname"], found["architecture"]) == (os.uname().nodename, os.uname().machine)
    assert found["cpus"] == os.cpu_count()
    assert 0 < found["memory"]["available"] <= found["memory"]["total"]
    assert "127.0.0.1" in [entry["address"] for entry in found["addresses"]]
    root = next(disk for disk in found["disks"] if disk["mount"] == "/")
    assert root["total"] == psutil.disk_usage("/").total
    assert {"os", "os_version", "uptime"} < found.keys()


def test_a_dead_mount_costs_its_sizes_and_one_thread(monkeypatch):
    revived, asked, measure = threading.Event(), [], psutil.disk_usage

    def hang(mount):
        asked.append(mount)
        revived.wait()
        return measure(mount)

    monkeypatch.setattr(psutil, "disk_usage", hang)
    monkeypatch.setattr(facts, "DISK_TIMEOUT_SECONDS", 0.05)
    try:
        for _ in range(3):
            assert {disk["total"] for disk in facts.collect_facts()["disks"]} == {None}
        assert len(asked) == len(set(asked))
    finally:
        revived.set()
