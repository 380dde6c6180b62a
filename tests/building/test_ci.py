""".ci/run passes only if every test ran, whatever its caller's environment says."""

import pytest

from tests.lab import run
from tests.lab.checkout import copy_checkout, make

# The project's own way to call pytest, on one sample; every other step does nothing.
MAKEFILE = """
BUILD ?= build
PYTHON ?= /usr/bin/python3
{pytest}
test: ; $(PYTEST) {workers} tests/sample
%: ; @:
"""
PASSES = "def test_passes(): pass\n"
FAILS = "def test_fails(): assert False\n"
NOT_RUN = {
    "call": "def test_it(): pytest.skip('no')",
    "mark": "@pytest.mark.skip\ndef test_it(): pass",
    "fixture": "@pytest.fixture\ndef f(): pytest.skip('no')\ndef test_it(f): pass",
    "no parameters": "@pytest.mark.parametrize('x', [])\ndef test_it(x): pass",
    "module": "pytest.skip('no', allow_module_level=True)",
    "import": "pytest.importorskip('no_such_module')",
    "xfail mark": "@pytest.mark.xfail\ndef test_it(): assert False",
    "xfail call": "def test_it(): pytest.xfail('no')",
}
UNIT_TEST = """
#include "tests/unit/unit.h"
static void test_passes(void **state) { }
static void test_it(void **state) { %s; }
int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_passes), cmocka_unit_test(test_it)};
    %s;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
"""


@pytest.fixture
def tree(tmp_path):
    return copy_checkout(tmp_path)


def run_ci(tree, *modules, workers="", env=None):
    lines = (tree / "tests/rules.mk").read_text().splitlines()
    (definition,) = (line for line in lines if line.startswith("PYTEST ="))
    (tree / "Makefile").write_text(MAKEFILE.format(pytest=definition, workers=workers))
    (tree / "tests/sample").mkdir()
    for number, text in enumerate(modules):
        (tree / f"tests/sample/test_{number}.py").write_text(f"import os, pytest\n{text}\n")
    return run("env", "--unset=CI", "bash", tree / ".ci/run", env=env, check=False)


@pytest.mark.parametrize(
    ("kind", "workers"), [*((kind, "") for kind in NOT_RUN), ("call", "-n1"), ("module", "-n1")]
)
def test_a_test_that_did_not_run_fails_it(tree, kind, workers):
    result = run_ci(tree, PASSES, NOT_RUN[kind], workers=workers)
    assert result.returncode != 0 and "CI does not allow" in result.stdout, result.stdout


def test_collecting_nothing_fails_it(tree):
    result = run_ci(tree, "", workers="-n1")
    assert result.returncode != 0 and "no tests ran" in result.stdout, result.stdout


@pytest.mark.parametrize(
    "setting",
    [
        "PYTEST_ARGS=-k passes",
        "PYTEST_ADDOPTS=--collect-only",
        "MAKEFLAGS=--ignore-errors",
        "GNUMAKEFLAGS=--dry-run",
        "PYTHON=true",
    ],
)
def test_the_caller_cannot_hide_a_failure(tree, setting):
    result = run_ci(tree, PASSES + FAILS, env=dict([setting.split("=")]))
    assert result.returncode != 0 and "1 failed, 1 passed" in result.stdout, result.stdout


def test_it_passes_with_only_what_downloads_need(tree):
    dropped = {"BASS_SEED": "7", "ASAN_OPTIONS": "exitcode=0", "CMOCKA_TEST_FILTER": "none"}
    kept = {"no_proxy": "a b", "PIP_RETRIES": "3", "SSL_CERT_FILE": "/certificates"}
    sample = f"""def test_it():
        assert not os.environ.keys() & {set(dropped)}
        assert os.environ.items() >= {kept}.items()"""
    result = run_ci(tree, sample, env=dropped | kept)
    assert result.returncode == 0 and "1 passed" in result.stdout, result.stdout


@pytest.mark.parametrize(
    ("body", "before", "complaint"),
    [
        ("", "", None),
        ("assert_true(0)", "", "exited with 1"),
        ("skip()", "", "skipped a test"),
        ("", 'cmocka_set_test_filter("none")', "ran no test"),
        (None, None, "no unit tests"),
    ],
)
def test_every_unit_test_must_run(tree, body, before, complaint):
    for source in tree.glob("tests/unit/test_*.c"):
        source.unlink()
    if body is not None:
        (tree / "tests/unit/test_sample.c").write_text(UNIT_TEST % (body, before))
    # The sample needs nothing of the product.
    result = make(tree, "test-unit", "ARCHIVE=", "SKELETONS=", "CFLAGS=-w", check=False)
    assert (result.returncode == 0) == (complaint is None), result.stdout + result.stderr
    assert not complaint or complaint in result.stderr
