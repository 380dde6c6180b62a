"""What `bassctl probe` advises for real programs. It must not depend on how they are mounted."""

import contextlib
import os
import random
import shlex
from pathlib import Path

import pytest
import whisper

from tests.lab import KIB, run
from tests.lab.probe import probing, probing_to_file

pytestmark = pytest.mark.slow

FILES = 40
NOW = 1_700_000_400
GIT = ("git", "-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "gc.auto=0")


def paths(directory, suffix=""):
    return [directory / f"{number}{suffix}" for number in range(FILES)]


def make_mailboxes(directory):
    directory.mkdir(parents=True)
    for path in paths(directory):
        path.write_bytes(b"x" * 5000)


def deliver(directory):
    for path in paths(directory):
        with path.open("ab") as mailbox:
            mailbox.write(b"From a\n\nHello\n")


def prepare(root):
    make_mailboxes(root / "var/mail")
    make_mailboxes(root / "spool")

    for name in ("whisper", "rrd", "db", "tree", "work"):
        (root / name).mkdir()
    for path in map(str, paths(root / "whisper", ".wsp")):
        whisper.create(path, [(10, 8640), (60, 10080), (600, 8640)], xFilesFactor=0)
        whisper.update(path, 0, NOW - 60_000, NOW)
    archives = [f"RRA:AVERAGE:0.5:{steps}:8000" for steps in (1, 2, 4)]
    for path in paths(root / "rrd", ".rrd"):
        run("rrdtool", "create", path, f"-b{NOW}", "-s10", "DS:a:GAUGE:600:U:U", *archives)

    rows = "with n(i) as (select 1 union all select i + 1 from n where i < 20000) select i from n"
    table = "create table t(i integer primary key, v);"
    table += f"insert into t select i, randomblob(200) from ({rows})"
    for name in ("wal", "delete", "busy"):
        run("sqlite3", root / "db" / name, table)

    for number in range(200):
        (root / "tree" / str(number)).write_bytes(random.randbytes(2 * KIB))
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        run(*GIT, *command, cwd=root / "tree")


@pytest.fixture(scope="module")
def images(module_rig):
    """Gives a copy of a file system with every program's files."""
    made = {}

    def copy(fs):
        if fs not in made:
            made[fs] = module_rig.image(fs)
            with made[fs].mounted() as root:
                prepare(root)
        return made[fs].copy(module_rig.directory("copy") / "lun.img")

    return copy


@pytest.fixture(
    scope="module",
    params=["ext4 plain", "xfs plain", "ext4 on", "xfs off", "xfs var/mail:whisper:db"],
)
def root(request, module_rig, images):
    """Cold. Each test uses files of its own."""
    fs, overlay = request.param.split()
    if overlay == "plain":
        with images(fs).mounted() as path:
            yield path
        return
    with module_rig.mount(module_rig.volume(images(fs)), f"overlay={overlay}") as mount:
        yield mount.path


def commit_rows(database, journal):
    rows = random.Random(1).sample(range(20000), FILES)
    updates = (f"update t set v = randomblob(200) where i = {row};" for row in rows)
    run("sqlite3", database, f"pragma journal_mode = {journal};" + "".join(updates))


def entry(report, kind, name):
    [found] = [it for it in report["waits"][kind] if str(name) in (it.get("path"), it.get("name"))]
    return found


def test_mbox_appends_get_the_overlay_on_their_directory(module_rig, root):
    with probing(module_rig, root) as report:
        deliver(root / "var/mail")
    assert report["writes"] == report["blocked_writes"] + report["waits_avoided"] == FILES
    assert (report["verdict"]["helps"], report["verdict"]["options"]) == ("yes", "overlay=var/mail")


def test_whisper_reads_back_its_writes_and_gains_only_from_prefetch(module_rig, root):
    with probing(module_rig, root) as report:
        for path in paths(root / "whisper", ".wsp"):
            whisper.update(str(path), 1, NOW, NOW)
    verdict = report["verdict"]
    cold_writes = report["blocked_writes"] + report["waits_avoided"]
    assert cold_writes >= 2 * FILES
    assert report["writes_read_back"] >= cold_writes - FILES  # nothing reads the last archive
    assert verdict["advised_overlay"]["prefetched_reads"] >= 3 * FILES
    assert verdict["options"] == "overlay=whisper"
    assert "fetches those pages together" in verdict["summary"]


def test_rrdtool_writes_through_a_mapping_and_gains_from_prefetch(module_rig, root):
    with probing(module_rig, root) as report:
        for path in paths(root / "rrd", ".rrd"):
            run("rrdtool", "update", path, f"{NOW + 40}:1")
    assert report["writes"] == 0
    assert report["mapped_writes"] >= FILES
    assert entry(report, "programs", "rrdtool")["cold_reads"] >= 2 * FILES
    assert (report["verdict"]["helps"], report["verdict"]["options"]) == ("yes", "overlay=rrd")


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_sqlite_gains_from_its_syncs_and_gets_no_overlay(module_rig, root, journal):
    with probing(module_rig, root) as report:
        commit_rows(root / "db" / journal, journal)
    sqlite = entry(report, "programs", "sqlite3")
    assert sqlite["syncs"] >= FILES
    assert sqlite["sync_seconds"] > 0
    assert entry(report, "files", root / "db" / journal)["cold_reads"] > 1
    assert (report["verdict"]["helps"], report["verdict"]["options"]) == ("yes", "overlay=off")


def test_git_and_rsync_get_no_overlay(module_rig, root):
    with probing(module_rig, root) as git:
        run(*GIT, "clone", "-q", "--no-hardlinks", root / "tree", root / "work/clone")
    with probing(module_rig, root) as rsync:
        run("rsync", "-a", root / "tree", root / "work/copy")
    for report in (git, rsync):
        assert report["creates"] >= 400
        assert report["verdict"]["options"] == "overlay=off"


def test_a_spool_beside_a_database_gets_the_overlay_alone(module_rig, root):
    with probing(module_rig, root / "spool") as report:
        deliver(root / "spool")
        commit_rows(root / "db/busy", "delete")
    assert report["mountpoint"] == str(root)
    assert report["verdict"]["options"] == "overlay=spool"


@pytest.mark.parametrize("mounted", ["ext4 plain", "xfs plain", "ext4 on"])
def test_no_edge_is_put_where_files_are_renamed_or_linked_across(rig, mounted):
    fs, overlay = mounted.split()
    image = rig.image(fs)
    with image.mounted() as root:
        for name in ("renamed", "linked", "moved", "within"):
            make_mailboxes(root / name / "queue")
            (root / name / "tmp").mkdir()
            (root / name / "tmp/new").touch()
    with contextlib.ExitStack() as stack:
        if overlay == "plain":
            root = stack.enter_context(image.mounted())
        else:
            root = stack.enter_context(rig.mount(rig.volume(image))).path
        with probing(rig, root) as first:
            (root / "within/queue/0").rename(root / "within/queue/old")
            (root / "within/tmp/new").rename(root / "within/tmp/old")
            deliver(root / "within/queue")
            (root / "renamed/tmp/new").rename(root / "renamed/queue/new")
            deliver(root / "renamed/queue")
        with probing(rig, root) as second:
            os.link(root / "linked/queue/0", root / "linked/tmp/0")
            deliver(root / "linked/queue")
            deliver(root / "moved/queue")
            (root / "moved/queue").rename(root / "moved/done")
    assert first["verdict"]["options"] == "overlay=renamed:within/queue"
    assert second["verdict"]["options"] == "overlay=linked:moved"


@pytest.mark.parametrize("fs", ["ext4", "xfs"])
@pytest.mark.parametrize("command", ["rm -r job", "rm job/* && rmdir job", "mv job done"])
def test_no_overlay_is_put_on_a_directory_that_has_gone(rig, fs, command):
    image = rig.image(fs)
    with image.mounted() as root:
        make_mailboxes(root / "spool/job")
    with image.mounted() as root, probing(rig, root) as report:
        deliver(root / "spool/job")
        run("sh", "-c", command, cwd=root / "spool")
    assert report["verdict"]["options"] in ("overlay=spool", "overlay=off")


def test_the_advice_is_the_same_under_load(rig, images):
    def advice():
        with images("ext4").mounted() as root, probing(rig, root) as report:
            deliver(root / "spool")
            for path in paths(root / "rrd", ".rrd"):
                run("rrdtool", "update", path, f"{NOW + 40}:1")
            commit_rows(root / "db/busy", "delete")
        return report["verdict"]["summary"], report["verdict"]["options"]

    idle = advice()
    for _ in range(3):
        rig.spawn("sha256sum", "/dev/zero")
    assert advice() == idle
    assert idle[1] == "overlay=rrd:spool"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("it's $(touch x) `a` é*", "overlay=it's $(touch x) `a` é*"),
        ("off", "overlay=./off"),
        ("a/b,ro", "overlay=a"),
        (os.fsdecode(b"a/b:\n\xff"), "overlay=a"),
    ],
)
def test_the_advised_line_can_be_pasted(rig, name, options):
    image = rig.image()
    with image.mounted() as root:
        make_mailboxes(root / name)
    with image.mounted() as root, probing_to_file(rig, root) as text:
        deliver(root / name)
    [line] = [it for it in text.read_text("utf-8").splitlines() if "bassctl mount" in it]
    assert shlex.split(line)[4:] == ["-o", options]

    pasted = run("sh", "-c", f'bassctl() {{ printf %s "$5"; }}; {line}', cwd=rig.directory()).stdout
    with rig.mount(rig.volume(image), pasted) as mount:
        deliver(mount.path / name)
        assert mount.stats()["absorbed_writes"] == FILES


def test_directories_are_named_from_the_root_of_the_file_system(rig, images):
    bound = rig.directory("bound")
    run("mount", "--bind", rig.disk(images("ext4")) / "var", bound)
    with probing(rig, bound) as report:
        deliver(bound / "mail")
    assert report["verdict"]["options"] == "overlay=var/mail"


def test_time_in_the_overlay_is_shown_by_file_and_program(rig, images):
    with rig.mount(rig.volume(images("ext4"))) as mount:
        mailbox = mount.path / "var/mail/0"
        with probing(rig, mount.path) as report, probing_to_file(rig, mount.path) as text:
            flags = ("bs=1", "count=50", "conv=notrunc,fsync")
            run("dd", "if=/dev/zero", f"of={mailbox}", "seek=10", *flags)
    assert (report["is_bass"], report["misses_fuse"]) == (True, False)
    assert (report["writes"], report["waits_avoided"], report["blocked_writes"]) == (50, 1, 0)
    for waits in (entry(report, "files", mailbox), entry(report, "programs", "dd")):
        assert (waits["writes"], waits["syncs"]) == (50, 1)
        assert 52 <= waits["fuse_requests"] < 70
        assert min(waits["fuse_seconds"], waits["sync_seconds"]) > 0
    for expected in ("(BASS, ext4)", "FUSE requests", "FUSE  file", "FUSE  program", "var/mail/0"):
        assert expected in text.read_text()


def test_a_directory_source_is_never_advised_the_options_of_a_lun(rig, images):
    source = rig.disk(images("ext4")) / "var"
    with rig.mount(source, at=source):
        with probing(rig, source) as mail:
            deliver(source / "mail")
        with probing(rig, source) as files:
            make_mailboxes(source / "new")
    assert Path(mail["files"][0]["path"]).parent == source / "mail"
    assert (mail["verdict"]["helps"], mail["verdict"]["options"]) == ("yes", "")
    assert (files["verdict"]["helps"], files["verdict"]["options"]) == ("no", "")
    assert "Use the directory itself" in files["verdict"]["options_reason"]


def test_a_mount_that_is_not_listed_is_refused(rig):
    with rig.mount(rig.disk()) as mount:
        elsewhere = {"BASS_RUN_DIR": str(rig.path / "elsewhere")}
        result = run(rig.bassctl.build / "bassctl", "probe", mount.path, check=False, env=elsewhere)
    assert (result.returncode, result.stdout) == (1, "")
    assert "BASS_RUN_DIR" in result.stderr
    assert not (rig.path / "elsewhere").exists()
