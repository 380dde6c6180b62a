"""No JSON field or metric of a release is gone or has another type, after the same work."""

import json
import re
import signal

from tests.lab.cold_file import cold_image, held_change
from tests.lab.commands import write_config
from tests.lab.versions import NEW

JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "text", dict: "object"}


def fields(value, path):
    """Each path that exists, and each again with its type unless it is null."""
    yield path
    if value is not None:
        yield f"{path}: {JSON_TYPES.get(type(value), 'list')}"
    if isinstance(value, dict):
        for key, member in value.items():
            yield from fields(member, f"{path}.{key}")
    elif isinstance(value, list):
        for member in value:
            yield from fields(member, f"{path}[]")


def probe(rig, version):
    disk = rig.disk(cold_image(rig))
    report = rig.directory() / "report"
    with report.open("w") as output:
        probing = rig.spawn(version.build / "bassctl", "probe", disk, "--json", stdout=output)
    probing.wait_until(lambda: "Watching" in probing.output(), "the probe", timeout=90)
    with held_change(disk):
        pass
    probing.child.send_signal(signal.SIGINT)
    assert probing.wait() == 0
    return json.loads(report.read_text())


def reports(rig, version):
    """Yields a name and a report for each command, in each state that changes its fields."""

    def ask(*arguments):
        return json.loads(version.bassctl(rig)(*arguments, "--json", check=False).stdout)

    yield "probe", probe(rig, version)
    lun = rig.volume(cold_image(rig)).url
    for kind, source in (("LUN", lun), ("directory", rig.disk(cold_image(rig)))):
        yield f"check {kind}", ask("check", write_config(rig, source, rig.directory()))
        mount = version.mount(rig, source)
        with held_change(mount.path):
            yield f"status {kind}", ask("status", mount.path)
            yield f"status of all {kind}", ask("status")
            yield f"stats {kind}", ask("stats", mount.path)
            yield f"stats --files {kind}", ask("stats", mount.path, "--files")
            yield f"stats --watch {kind}", ask("stats", mount.path, "--count=1")
        mount.kill()
        yield f"status dead {kind}", ask("status", mount.path)
        mount.umount(force=True)
    device = version.bassctl(rig)("attach", lun).stdout.strip()
    yield "status device", ask("status", device)
    yield "stats device", ask("stats", device)
    version.bassctl(rig)("detach", device)


def json_fields(rig, version):
    return {field for name, report in reports(rig, version) for field in fields(report, name)}


def metrics(rig, version):
    """Each metric's type, and each series with its labels."""
    with version.mount(rig, rig.volume()) as mount:
        text = version.bassctl(rig)("stats", "--prometheus").stdout
    # A feature's state is a reading, not a name.
    text = re.sub(r'state="\w+"', "state", text.replace(str(mount.path), "MOUNTPOINT"))
    return set(re.findall(r"^# TYPE .*|^\w+(?:\{.*\})?", text, re.M))


def test_json_fields(rig, old):
    promised = json_fields(rig, old)
    assert {"probe.files[].path: text", "stats --files LUN.files[].mode: text"} <= promised
    assert sorted(promised - json_fields(rig, NEW)) == []


def test_metrics(rig, old):
    promised = metrics(rig, old)
    assert {"# TYPE bass_held_bytes gauge", 'bass_held_bytes{mountpoint="MOUNTPOINT"}'} <= promised
    assert sorted(promised - metrics(rig, NEW)) == []
