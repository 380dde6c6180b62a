"""Checking what a sample stored, against the same rounds of work done on tmpfs."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from tests.bench.workload import Contents, Site, Work, Workload
from tests.lab import LabError, Rig, run

Mounts = Sequence[Sequence[Work]]  # the rounds that were done on each mount


class Verifier:
    def __init__(self, rig: Rig, workload: Workload, prepared: Path) -> None:
        self._rig = rig
        self._workload = workload
        self._prepared = prepared
        self._expected: dict[tuple[tuple[int, ...], ...], Contents] = {}

    def verify(self, stored: Site, mounts: Mounts) -> None:
        rounds = [work for mount in mounts for work in mount]
        self._workload.check(stored, rounds)
        if not (reference := self._workload.reference()):
            return
        counts = tuple(tuple(work.operations for work in mount) for mount in mounts)
        if counts not in self._expected:
            self._expected[counts] = self._replay(reference, counts)
        expected, found = self._expected[counts], self._outcome(reference, stored, rounds)
        if wrong := sorted({name for name, _ in expected.items() ^ found.items()}):
            raise LabError(f"these differ from the same work on tmpfs: {', '.join(wrong[:10])}")

    def _replay(self, workload: Workload, counts: Sequence[Sequence[int]]) -> Contents:
        site, rounds = Site(self._rig, self._rig.directory("expected")), []
        run("cp", "-aT", self._prepared, site.root)
        for mount in counts:
            site.count = mount[0]
            with workload.session(site):
                for site.count in mount:
                    workload.stage(site)
                    rounds.append(workload.run(site))
                    site.round += 1
        outcome = self._outcome(workload, site, rounds)
        shutil.rmtree(site.root)
        return outcome

    @staticmethod
    def _outcome(workload: Workload, site: Site, rounds: Sequence[Work]) -> Contents:
        read = {f"what round {number} read": work.digest for number, work in enumerate(rounds)}
        return workload.contents(site) | read
