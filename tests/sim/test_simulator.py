"""The volume keeps its promises in the simulator, and the simulator sees it when it does not."""

import subprocess

import pytest

from tests.guards.table import ROOT, load
from tests.lab.processes import BUILD

CRASH_STATES = 200_000
SIMULATED = [guard for guard in load() if guard.simulated]


def simulate(*arguments, program=BUILD / "simulate"):
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)


def totals(*arguments):
    result = simulate(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return dict(line.split() for line in result.stdout.splitlines())


def test_every_crash_state_keeps_what_was_flushed_on_every_path():
    counts = totals("--crash-states", CRASH_STATES)
    assert int(counts["crash_states"]) >= CRASH_STATES
    assert [name for name, count in counts.items() if count == "0"] == []


def test_a_seed_repeats_a_run_exactly():
    first, again, other = (simulate("--seed", seed, "--runs", 3, "--trace") for seed in (7, 7, 70))
    assert "are durable" in first.stdout
    assert first.stdout == again.stdout != other.stdout


def test_each_of_the_volumes_rules_has_a_simulated_break():
    assert {guard.rule for guard in SIMULATED} >= {1, 2, 3, 4, 9, 11, 12, 13}


@pytest.mark.slow
@pytest.mark.parametrize("guard", SIMULATED, ids=lambda guard: f"{guard.rule}-{guard.name}")
def test_a_deliberate_break_is_caught(guard, tmp_path):
    [source] = guard.mutated_sources().values()
    (tmp_path / "broken.c").write_text(source)
    program = tmp_path / "broken.simulate"
    subprocess.run(["make", "-s", "-C", ROOT, f"BUILD={BUILD}", program], check=True)
    # It stops at the first failure. A break may also crash it, which proves nothing of its checks.
    for seed in range(1, 1_000_000, 10_000):
        result = simulate("--seed", seed, "--crash-states", 5 * CRASH_STATES, program=program)
        if result.returncode >= 0:
            break
    assert result.returncode == 1 and result.stdout.startswith("FAILED: "), result
