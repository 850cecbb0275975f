"""The policy, the pods and the secrets as files that people edit."""

import json
import os
import time
from codecs import BOM_UTF8

import pytest

from dbsched_agent.engines.login import read_credentials
from dbsched_agent.engines.report import ProblemError
from dbsched_agent.inputs import files, reread
from dbsched_agent.inputs.files import BadFiles, FileSource
from dbsched_api.bundle import digest_of
from tests.control.bundles import constant_bundle

POLICY = """\
# Für die Bestellungen
apiVersion: dbsched.io/v1alpha1
kind: SchedulingPolicy
metadata: {name: databases}
spec:
  mode: Enforce
  databases:
    - name: orders
      namespace: shop
      podSelector: {matchLabels: {app: orders}}
      engine: generic
      class: oltp
"""
IN_SHADOW = POLICY + "      mode: Shadow\n"


def pod_list(*names):
    items = [{"metadata": {"name": name, "uid": name}} for name in names]
    return json.dumps({"kind": "List", "items": items}, indent=4)


class Folder:
    def __init__(self, path):
        self.policy, self.pods, self.secrets = path / "policy", path / "pods", path / "secrets"
        self.policy.write_text(POLICY)
        self.pods.write_text(pod_list("orders"))

    def open(self):
        return FileSource(self.policy, self.pods, self.secrets)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(reread, "SETTLE_S", 0)
    return Folder(tmp_path)


def mode(source):
    return source.inputs().spec.stable.databases[0].mode


def problems(source):
    return {each.reason: each.message for each in source.inputs().problems}


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.rstrip().encode(),
    ],
    ids=["CRLF", "BOM", "PowerShell", "no last newline"],
)
def test_files_read_the_same_however_they_were_saved(folder, saved):
    running = folder.open()
    clean = running.inputs()
    folder.policy.write_bytes(saved(POLICY))
    folder.pods.write_bytes(saved(pod_list("orders")))
    assert folder.open().inputs() == running.inputs() == clean


BAD = {
    "empty policy": ("policy", b"", "has no SchedulingPolicy"),
    "misspelt field": ("policy", POLICY.replace("engine", "engin").encode(), "mean engine"),
    "binary policy": ("policy", b"\x89PNG\r\n\x1a\n\xff", "not valid YAML"),
    "huge policy": ("policy", b"#" * (5 << 20), "the limit is 4 MiB"),
    "half the pods": ("pods", pod_list("orders").encode()[:60], "not valid JSON"),
    "a table of pods": ("pods", b"NAME READY STATUS\n", "not valid JSON"),
    "pods not in UTF-8": ("pods", b'{"items": ["\xe9"]}', "not valid JSON"),
    "an error from kubectl": ("pods", b'{"kind": "Status"}', "kubectl get pods -o json"),
    "endless nesting": ("pods", b"[" * 100_000, "not valid JSON"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_is_named_at_start_and_later_leaves_the_last_good_one_in_use(folder, case):
    name, content, cause = BAD[case]
    source, path = folder.open(), getattr(folder, name)
    before, good = source.inputs(), path.read_bytes()
    path.write_bytes(content)
    with pytest.raises(BadFiles, match=f"{path}: .*{cause}"):
        folder.open()
    assert cause in problems(source)[f"Invalid{name.title()}"]
    assert (source.inputs().spec, source.inputs().pods) == (before.spec, before.pods)
    path.write_bytes(good)
    assert source.inputs() == before


def test_a_missing_file_and_a_folder_are_both_named(folder, tmp_path):
    with pytest.raises(BadFiles, match=r"typo: No such file.*\n.*: Is a directory"):
        FileSource(tmp_path / "typo", tmp_path, None)


def test_a_valid_half_of_a_policy_is_not_taken_for_the_whole(folder, monkeypatch):
    folder.policy.write_text(IN_SHADOW)
    source = folder.open()
    monkeypatch.setattr(reread, "SETTLE_S", 600)
    monkeypatch.setattr(reread, "TIMESTAMP_GRAIN_S", 600)
    folder.policy.write_text(POLICY)
    assert mode(source) == "Shadow"
    monkeypatch.setattr(reread, "SETTLE_S", 0)
    assert mode(source) == "Enforce", "once nobody is writing, it is what was meant"


def test_a_file_that_is_written_without_a_pause_is_still_read(folder, monkeypatch):
    source = folder.open()
    monkeypatch.setattr(reread, "SETTLE_S", 600)
    monkeypatch.setattr(reread, "TIMESTAMP_GRAIN_S", 0.01)
    folder.policy.write_text(IN_SHADOW)
    source.inputs()
    time.sleep(0.02)
    assert mode(source) == "Shadow"


def test_an_edit_that_keeps_size_and_modification_time_is_seen(folder):
    source, before = folder.open(), folder.policy.stat()
    folder.policy.write_text(POLICY.replace("Enforce", "Shadow "))
    os.utime(folder.policy, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert mode(source) == "Shadow"


def test_a_policy_is_deleted_only_when_its_file_stays_away(folder, monkeypatch):
    source = folder.open()
    monkeypatch.setattr(files, "DELETED_AFTER_S", 600)
    folder.policy.unlink()
    assert mode(source) == "Enforce"
    monkeypatch.setattr(files, "DELETED_AFTER_S", 0)
    assert source.inputs().spec is None
    folder.policy.write_text(POLICY)
    assert mode(source) == "Enforce"


def test_pods_from_a_pipe_are_read_once(folder):
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "w") as pipe:
            pipe.write(pod_list("orders"))
        folder.pods = folder.pods.joinpath(f"/dev/fd/{reading}")
        source = folder.open()
        assert [pod.name for pod in source.inputs().pods] == ["orders"]
        assert not problems(source)


def test_a_malformed_pod_does_not_hide_the_others(folder):
    document = json.loads(pod_list("orders", "orders"))
    document["items"] += [None, 7, {"metadata": {"name": "no uid"}}]
    folder.pods.write_text(json.dumps(document))
    source = folder.open()
    assert [pod.name for pod in source.inputs().pods] == ["orders"]
    assert problems(source).keys() == {"MalformedPod"}


def test_of_two_policies_the_first_governs(folder):
    folder.policy.write_text(f"{IN_SHADOW}---\n{POLICY.replace('name: databases', 'name: other')}")
    source = folder.open()
    assert mode(source) == "Shadow"
    assert problems(source) == {"Conflict": "other is ignored: databases governs the node"}


def test_a_secret_is_read_again_when_it_is_rotated(folder, monkeypatch):
    monkeypatch.setattr(files, "SECRET_FRESH_S", -1)
    source = folder.open()
    assert source.secret("monitor") is None
    (folder.secrets / "monitor" / "..data").mkdir(parents=True)
    for password in (b"old", b"new"):
        (folder.secrets / "monitor" / "password").write_bytes(password)
        assert source.secret("monitor") == {"password": password}


def test_a_secret_over_the_limit_is_refused_without_being_read(folder):
    (folder.secrets / "huge").mkdir(parents=True)
    with (folder.secrets / "huge" / "password").open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(ProblemError, match="over the limit of 1 MiB"):
        read_credentials(folder.open().secret, "huge")


def test_a_bundle_is_pinned_by_its_digest_and_a_bad_one_leaves_the_last_good_in_use(folder):
    good, path = constant_bundle(), folder.secrets / "tuned" / "model.bundle"
    path.parent.mkdir(parents=True)
    path.write_bytes(good)
    model = {"configMap": {"name": "tuned", "digest": digest_of(good)}}
    folder.policy.write_text(f"{POLICY}  model: {json.dumps(model)}\n")
    source = folder.open()
    for bad, cause in [(good[:-99], "corrupt"), (constant_bundle(seed=1), "has the digest")]:
        path.write_bytes(bad)
        assert cause in problems(source)["ModelRefused"]
        assert source.inputs().model_digests == {digest_of(good)}
        with pytest.raises(BadFiles, match=cause):
            folder.open()
