"""Real programs with their default settings: each near and far, cold and warm."""

from dataclasses import dataclass, replace

from tests.bench.contenders import ADVISED, BASELINE, NO_OVERLAY, contender_named, is_advised
from tests.bench.experiment import USUAL_RTT_US, Case, Experiment
from tests.bench.figures import percentage, ratio
from tests.bench.results import Results, Samples
from tests.bench.tables import markdown
from tests.bench.workload import Workload
from tests.bench.workloads.dovecot import Deliveries, ImapSessions
from tests.bench.workloads.mariadb import Sysbench
from tests.bench.workloads.metrics import Rrdtool, Whisper
from tests.bench.workloads.postgres import Pgbench
from tests.bench.workloads.redis import RedisSets
from tests.bench.workloads.sqlite import SqliteCommits
from tests.bench.workloads.trees import Git, Rsync

FAR_RTT_US = 2000
FAR_SHARE = 1 / 3  # of the operations, which take several times as long there


@dataclass(frozen=True)
class Condition:
    """Warm is after a round on the same mount; cold is after one on an earlier mount."""

    name: str
    title: str
    warm: bool
    rtt_us: int


CONDITIONS = (
    Condition("cold-300us", "Cold, 300 µs", False, USUAL_RTT_US),
    Condition("warm-300us", "Warm, 300 µs", True, USUAL_RTT_US),
    Condition("cold-2ms", "Cold, 2 ms", False, FAR_RTT_US),
    Condition("warm-2ms", "Warm, 2 ms", True, FAR_RTT_US),
)


@dataclass(frozen=True)
class Program:
    name: str
    title: str
    workload: Workload
    once: tuple[str, ...] = ()  # what the advice has to beat, if it is not the defaults

    def case(self, condition: Condition) -> Case:
        case = Case(
            f"{self.name}-{condition.name}",
            f"{self.title}; {condition.title.lower()}",
            self.workload,
            contenders=(BASELINE, "bass", ADVISED),
            once=() if condition.warm else self.once,
            rtt_us=condition.rtt_us,
            warm=condition.warm,
            earlier_mount=not condition.warm,
        )
        if condition.rtt_us == FAR_RTT_US:
            return replace(case, runs=1, share=FAR_SHARE)
        return case

    def key(self, condition: Condition) -> str:
        return EXPERIMENT.key(self.case(condition))


def sqlite(count: int, journal_mode: str) -> Workload:
    return SqliteCommits(count=count, journal_mode=journal_mode, rows=200_000, cached=False)


PROGRAMS = (
    Program("whisper", "Graphite's whisper", Whisper(count=600), (NO_OVERLAY,)),
    Program("rrdtool", "rrdtool", Rrdtool(count=600), (NO_OVERLAY,)),
    Program(
        "lmtp-mdbox",
        "Dovecot delivery, mdbox",
        Deliveries(count=100, format="mdbox"),
        (NO_OVERLAY,),
    ),
    Program("lmtp-maildir", "Dovecot delivery, maildir", Deliveries(count=100, format="maildir")),
    Program("imap-mdbox", "Dovecot IMAP, mdbox", ImapSessions(count=60, format="mdbox")),
    Program("imap-maildir", "Dovecot IMAP, maildir", ImapSessions(count=60, format="maildir")),
    Program("postgresql", "PostgreSQL", Pgbench(count=1500)),
    Program("innodb", "MariaDB, InnoDB", Sysbench(count=750, engine="innodb")),
    Program("myisam", "MariaDB, MyISAM", Sysbench(count=750, engine="myisam")),
    Program("redis", "Redis", RedisSets(count=1500)),
    Program("sqlite-wal", "SQLite, WAL", sqlite(600, "WAL")),
    Program("sqlite-journal", "SQLite, rollback journal", sqlite(240, "DELETE")),
    Program("git", "git", Git(count=6)),
    Program("rsync", "rsync", Rsync(count=3000)),
)


def without_advice(measured: Samples) -> Samples:
    """The advice differs from case to case, but belongs in one row."""
    return {ADVISED if is_advised(name) else name: each for name, each in measured.items()}


def speed_table(results: Results) -> str:
    """A row for each program and contender, against the first contender of each case."""
    rows = []
    for program in PROGRAMS:
        cases = [without_advice(results.cases.get(program.key(each), {})) for each in CONDITIONS]
        names = dict.fromkeys(name for measured in cases for name in list(measured)[1:])
        for index, name in enumerate(names):
            pairs = [(each.get(name, []), next(iter(each.values()), [])) for each in cases]
            shares = [percentage("bytes", *pair) for pair in pairs[:2]]
            rows.append(
                [
                    "" if index else program.title,
                    contender_named(name).title,
                    *(ratio("rate", *pair).text("×", with_range=True) for pair in pairs),
                    *(share.text("%") for share in shares),
                ]
            )
    speeds = (condition.title for condition in CONDITIONS)
    return markdown(["Program", "Stack", *speeds, "Bytes, cold", "Bytes, warm"], rows)


def advice_in(measured: Samples) -> str:
    for name in filter(is_advised, measured):
        options = contender_named(name).options
        return f"`{','.join(options)}`" if options else "the defaults"
    return ""


def advice_table(results: Results) -> str:
    rows = []
    for program in PROGRAMS:
        advice = [advice_in(results.cases.get(program.key(each), {})) for each in CONDITIONS]
        if any(advice):
            rows.append([program.title, *advice])
    header = ["The advice for", *(condition.title for condition in CONDITIONS)]
    return markdown(header, rows, text_columns=len(header))


def tables(results: Results) -> str:
    return "\n".join(filter(None, (speed_table(results), advice_table(results))))


EXPERIMENT = Experiment(
    "programs",
    [program.case(condition) for program in PROGRAMS for condition in CONDITIONS],
    table=tables,
)
