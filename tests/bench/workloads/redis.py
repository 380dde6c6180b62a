"""Redis, with a sync of its log before each answer."""

import contextlib
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.bench.workload import Contents, Site, Work, Workload, digest_of, repeat
from tests.bench.workloads.servers import AS_SERVER_USER, give_to_server, serving
from tests.lab import Rig


@dataclass(kw_only=True)
class RedisSets(Workload):
    """Each SET gives a key a new random value. redis-benchmark would give them all the same."""

    keys: int = 20_000
    size: int = 200
    clients: int = 4
    _client: Any = field(init=False)

    def prepare(self, rig: Rig, root: Path) -> None:
        give_to_server(root / "redis")
        generator = random.Random(1)
        with self.session(Site(rig, root)):
            self._client.mset({name: generator.randbytes(self.size) for name in self._names()})

    @contextlib.contextmanager
    def session(self, site: Site) -> Iterator[None]:
        import redis

        socket = give_to_server(site.rig.directory("sockets")) / "redis"
        server = ("redis-server", "--dir", site.root / "redis", "--port", 0, "--unixsocket", socket)
        durable = ("--appendonly", "yes", "--appendfsync", "always")
        with serving(site, *AS_SERVER_USER, *server, *durable, ready="eady to accept"):
            self._client = redis.Redis(unix_socket_path=str(socket))
            yield
            self._client.connection_pool.disconnect()

    def run(self, site: Site) -> Work:
        generator = site.generator()
        # No key is set twice, so the order of the clients does not show in the result.
        names = generator.sample(self._names(), site.count)
        values = [generator.randbytes(self.size) for _ in names]
        return repeat(site, lambda n: self._client.set(names[n], values[n]), self.clients)

    def contents(self, site: Site) -> Contents:
        with self.session(site):
            names = self._client.keys()
            values = self._client.mget(names)
        return {name.decode(): digest_of(value) for name, value in zip(names, values, strict=True)}

    def _names(self) -> list[str]:
        return [f"key:{number}" for number in range(self.keys)]
