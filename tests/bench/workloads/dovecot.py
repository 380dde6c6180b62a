"""Dovecot, delivering mail over LMTP and serving it over IMAP."""

import base64
import contextlib
import imaplib
import json
import random
import smtplib
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tests.bench.workload import Contents, Site, Work, Workload, digest_of, repeat
from tests.bench.workloads.servers import SERVER_USER, give_to_server, serving
from tests.lab import KIB, LabError, Rig, run

PASSWORD = "bench"
# Only where things are, and who may log in. All that concerns storage is Dovecot's default.
CONFIGURATION = """
base_dir = {run}/run
state_dir = {run}/state
log_path = /dev/stderr
hostname = localhost
listen = 127.0.0.1
protocols = imap lmtp
ssl = no
disable_plaintext_auth = no
mail_location = {format}:~/mail
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = passwd-file
  args = {run}/users
  default_fields = uid={uid} gid={gid} home={homes}/%n
}}
service imap-login {{
  inet_listener imap {{
    port = 0
  }}
  inet_listener imaps {{
    port = 0
  }}
  unix_listener {run}/imap {{
  }}
}}
"""


def message(generator: random.Random) -> bytes:
    """Random bytes in base64, which LZ4 cannot shorten."""
    header = f"From: sender@example.org\nSubject: {generator.randbytes(16).hex()}\n\n".encode()
    body = base64.encodebytes(generator.randbytes(generator.randrange(KIB, 8 * KIB)))
    return (header + body).replace(b"\n", b"\r\n")


class Imap(imaplib.IMAP4):
    """On the Unix socket that is given as its host."""

    def _create_socket(self, timeout: float | None) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(self.host)
        return connection


@dataclass(kw_only=True)
class Dovecot(Workload):
    """A round comes to each user at most once."""

    format: str
    users: int = 0  # by default, as many as a round has operations
    messages: int = 10  # that each user has to begin with
    _run: Path = field(init=False)

    def prepare(self, rig: Rig, root: Path) -> None:
        give_to_server(root / "homes")
        generator = random.Random(1)
        with self.session(Site(rig, root)), self._lmtp() as lmtp:
            for user in self._users() * self.messages:
                lmtp.sendmail("sender@example.org", user, message(generator))

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        self._run = site.rig.directory("dovecot")
        configuration = CONFIGURATION.format(
            run=self._run,
            homes=site.root / "homes",
            format=self.format,
            password=PASSWORD,
            uid=SERVER_USER.pw_uid,
            gid=SERVER_USER.pw_gid,
        )
        (self._run / "conf").write_text(configuration)
        (self._run / "users").write_text("".join(f"{user}:::::::\n" for user in self._users()))
        command = ("dovecot", "-F", "-c", self._run / "conf")
        with serving(site, *command, ready="starting up") as server:
            yield
        if errors := [line for line in server.output().splitlines() if ": Error: " in line]:
            raise LabError("\n".join(errors[:10]))

    def contents(self, site: Site) -> Contents:
        """Each message's flags and body. Its other headers and the indexes hold times."""
        with self.session(site):
            listing = run(
                *("doveadm", "-c", self._run / "conf", "-f", "json", "fetch"),
                *("-A", "user uid flags hdr.subject body", "all"),
            )
        if listing.stderr:
            raise LabError(listing.stderr)
        return {
            f"message {mail['uid']} of {mail['user']}": digest_of(str(mail).encode())
            for mail in json.loads(listing.stdout)
        }

    def _users(self) -> list[str]:
        return [f"user{number}" for number in range(self.users or self.count)]

    def _lmtp(self) -> smtplib.LMTP:
        return smtplib.LMTP(str(self._run / "run/lmtp"), local_hostname="localhost")


@dataclass(kw_only=True)
class Deliveries(Dovecot):
    """One message after another, as a mail server hands them over."""

    def run(self, site: Site) -> Work:
        generator = site.generator()
        mail = [(user, message(generator)) for user in generator.sample(self._users(), site.count)]
        with self._lmtp() as lmtp:
            return repeat(site, lambda number: lmtp.sendmail("sender@example.org", *mail[number]))


@dataclass(kw_only=True)
class ImapSessions(Dovecot):
    """A user logs in, lists the inbox, reads a message, flags another and deletes a third."""

    def run(self, site: Site) -> Work:
        generator = site.generator()
        users, bodies = generator.sample(self._users(), site.count), []

        def visit(number: int) -> None:
            with Imap(str(self._run / "imap")) as imap:
                imap.login(users[number], PASSWORD)
                imap.select("INBOX")
                listed = imap.fetch("1:*", "(FLAGS RFC822.SIZE ENVELOPE)")[1]
                read, flagged, deleted = map(str, generator.sample(range(1, len(listed) + 1), 3))
                bodies.append(imap.fetch(read, "(BODY[TEXT])")[1][0][1])  # type: ignore[index]
                imap.store(flagged, "+FLAGS", r"\Flagged")
                imap.store(deleted, "+FLAGS", r"\Deleted")
                imap.expunge()

        work = repeat(site, visit)
        return replace(work, digest=digest_of(str(bodies).encode()))
