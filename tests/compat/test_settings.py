"""What a release would mount with, this build would too.

The release's sources and manual suggest settings, and its `bassctl check` picks those that work.
"""

import itertools
import re

import pytest

from tests.lab import Chap, run
from tests.lab.contents import small_image
from tests.lab.versions import NEW

EXIT_FAILURE = 1  # a setting that is not understood gives 2
CHAP = Chap("guest", "the guest's secret", "host", "the host's secret")


def keys_of(release):
    keys = release.find(r'^ +(?:\{|SWITCH\()"([a-z-]+)"', "agent/config/keys.c")
    return set(keys) - {"source", "mountpoint"}


def words_in(release, files):
    return {word for text in release.find(r'"([a-z_. -]+)"', files) for word in text.split()}


def values_of(release):
    """Each that the manual's tables show, and a number with each unit."""
    rows = "".join(release.find(r"^\|.*", "docs/configuration.md"))
    spans = re.findall(r"`([^`]+)`", rows)
    shown = {value for span in spans for value in span.split("=")[-1].split("\\|")}
    return shown | {f"64{unit}" for unit in words_in(release, "agent/config/values.c")}


def write_file(rig, *lines):
    path = rig.directory("file") / "file"
    path.write_text("".join(f"{line}\n" for line in lines))
    path.chmod(0o600)
    return path


def config_with(rig, url, setting):
    return write_file(rig, "[volume]", f"source={url}", f"mountpoint={rig.directory()}", setting)


@pytest.fixture
def parses(rig):
    """Asks with a source that refuses to connect, which is much quicker than a whole check."""
    url = f"iscsi://{rig.port()}/iqn.2016-10.example.bass:absent/1"

    def parses(version, setting, in_file=False):
        arguments = (config_with(rig, url, setting),) if in_file else (url, "-o", setting)
        return version.bassctl(rig)("check", *arguments, check=False).returncode == EXIT_FAILURE

    assert not parses(NEW, "no-such=1") and not parses(NEW, "memory=much", in_file=True)
    return parses


def test_each_key_would_mount(rig, old):
    image, uuid = rig.image(None), "0b5e55ed-0000-4000-8000-00000000ba55"
    # Telling the kernel would sync every file system on the machine.
    run("sfdisk", "--quiet", "--no-tell-kernel", image.path, stdin="start=2048\n")
    run("mkfs.ext4", "-qF", "-U", uuid, "-E", "offset=1048576", image.path, "32M")
    url = rig.volume(image).url
    values = {
        "absorb": "*.wsp:mail/*",
        "credentials": write_file(rig, "username = a", "password = b"),
        "fs-options": "noatime,discard",
        "initiator-name": "iqn.2016-10.example.bass:guest",
        "mailbox": 2,
        "memory": "1G",
        "uuid": uuid,
    }
    settings = [f"{key}={values.get(key, 1)}" for key in keys_of(old)]
    for version in (old, NEW):
        version.bassctl(rig)("check", url, "-o", ",".join(settings))
        version.bassctl(rig)("check", config_with(rig, url, "\n".join(settings)))


def test_values(old, parses):
    # Any text will do for a file's name, and for what the file system is left to judge.
    keys = keys_of(old) - {"credentials", "fs-options"}
    settings = {f"{key}={value}" for key, value in itertools.product(keys, values_of(old))}
    worked = {setting for setting in settings if parses(old, setting)}
    assert {"absorb=never", "memory=64 MiB", "timeout=64min", "diff=no"} <= worked < settings
    assert {setting for setting in worked if not parses(NEW, setting)} == set()
    assert {setting for setting in worked if not parses(NEW, setting, in_file=True)} == set()


def test_bare_words_among_the_options(old, parses):
    words = keys_of(old) | {"x-systemd.automount"}
    words |= words_in(old, "agent/config/parse.c") | words_in(old, "agent/mount/fs_options.c")
    worked = {word for word in words if parses(old, word)}
    assert {"ro", "nofail", "noatime"} <= worked < words
    assert {word for word in worked if not parses(NEW, word)} == set()


def test_keys_of_the_credentials_file(rig, old):
    url = rig.volume(small_image(rig), target=rig.target(chap=CHAP)).url
    usual = {field.replace("_", "-"): value for field, value in vars(CHAP).items()}
    names = old.find(r'strcmp\(key, "([a-z-]+)"\)', "agent/config/file.c")
    prefixes = ["", *old.find(r'prefix\[\] = "(.*)"', "agent/config/file.c")]

    def works(version, replaced, spelling):
        lines = (f'{spelling if key == replaced else key} = "{usual[key]}"' for key in usual)
        options = f"bpf=off,credentials={write_file(rig, *lines)}"
        return version.bassctl(rig)("check", url, "-o", options, check=False).returncode == 0

    spellings = {prefix + name.replace("-", "_") for prefix in prefixes for name in names}
    worked = [trial for trial in itertools.product(usual, spellings) if works(old, *trial)]
    assert ("target-password", "node.session.auth.password_in") in worked
    assert [trial for trial in worked if not works(NEW, *trial)] == []


def test_environment_variables(old):
    programs = b"".join((NEW.build / name).read_bytes() for name in ("bassctl", "bassd"))
    names = old.find(r"^\| `(BASS_\w+)`", "docs/configuration.md")
    assert [name for name in names if f"{name}\0".encode() not in programs] == []


def test_variables_of_the_mailbox_service(old):
    used = NEW.find(r"\$\{?([A-Z_]+)", "packaging/bass-target@.service packaging/mailbox-lun")
    documented = old.find(r"^([A-Z_]+)=", "man/bass-target.8.scd docs/man/bass-target.8.scd")
    assert set(documented) - set(used) == set()
