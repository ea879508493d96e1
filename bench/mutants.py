"""Mutation testing of rules/ and verify/: make one small fault at a time, and see whether a test fails.

Tests that take no fixture are run once, to learn which lines each reaches. Each mutant is then a fork of
this process, with one function's code swapped, and runs the tests that reach its line until one fails.
The wording of messages, and tables outside functions, are not mutated. It needs `fork`, so not Windows.
"""

import argparse
import ast
import gc
import inspect
import mmap
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import NamedTuple

import hypothesis
import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src/pointsman"
TESTS = ["tests/rules", "tests/verify"]
SPARE_CPU_SECONDS = 1.0  # beyond thrice a test's own time, after which the mutant counts as hung

OPPOSITES = [
    (ast.Lt, ast.LtE),
    (ast.Gt, ast.GtE),
    (ast.Eq, ast.NotEq),
    (ast.In, ast.NotIn),
    (ast.Is, ast.IsNot),
    (ast.Add, ast.Sub),
    (ast.Mult, ast.FloorDiv),
    (ast.BitOr, ast.BitAnd),
    ("any", "all"),
    ("min", "max"),
]
OPPOSITE = dict(OPPOSITES) | {other: one for one, other in OPPOSITES}


def without(items, n):
    return items[:n] + items[n + 1 :]


def faults_in(node, field):
    """What may stand in the place of this node, which is that field of its parent."""
    if field in ("test", "ifs"):
        yield from (ast.Constant(True), ast.Constant(False))
    match node:
        case ast.BoolOp(op, values):
            for rest in (without(values, n) for n in range(len(values))):
                yield ast.BoolOp(op, rest) if len(rest) > 1 else rest[0]
        case ast.Compare(ast.Tuple(left), [op], [ast.Tuple(right)]) if isinstance(op, ast.Eq | ast.NotEq):
            for n in range(len(left)):
                one, other = (ast.Tuple(without(side, n), ast.Load()) for side in (left, right))
                yield ast.Compare(one, [op], [other])
        case ast.Compare(left, ops, rights):
            for n, op in enumerate(ops):
                yield ast.Compare(left, [*ops[:n], OPPOSITE[type(op)](), *ops[n + 1 :]], rights)
        case ast.UnaryOp(ast.Not(), operand):
            yield operand
        case ast.BinOp(left, op, right) if type(op) in OPPOSITE:
            yield ast.BinOp(left, OPPOSITE[type(op)](), right)
        case ast.Name(name) if name in OPPOSITE:
            yield ast.Name(OPPOSITE[name], ast.Load())
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value)):
            yield ast.Constant(value + 1)
        case ast.Constant(str(value)) if value.isidentifier():
            yield ast.Constant(f"not_{value}")
        case ast.Return(value) if value and getattr(value, "value", True) not in (None, False):
            yield ast.Return(None)
        case ast.Expr() if "super()" in ast.unparse(node):
            pass  # code without it has another closure, and cannot be swapped in
        case ast.Expr(ast.Call() | ast.Yield() | ast.YieldFrom()) | ast.AugAssign() | ast.Raise():
            yield ast.Pass()
        case ast.Assign([target]) if not isinstance(target, ast.Name | ast.Tuple):
            yield ast.Pass()


def places_in(parent, statement=None):
    """Each node below this one: the field that holds it, a way to replace it, and its statement."""
    for field, held in ast.iter_fields(parent):
        if field in ("annotation", "returns", "decorator_list", "exc", "pattern"):
            continue
        for n, node in enumerate(held if isinstance(held, list) else [held]):
            if isinstance(node, ast.AST) and not isinstance(node, ast.JoinedStr):
                put = (
                    partial(held.__setitem__, n)
                    if isinstance(held, list)
                    else partial(setattr, parent, field)
                )
                within = node if isinstance(node, ast.stmt) else statement
                if within:
                    yield node, field, put, within
                yield from places_in(node, within)


class Mutant(NamedTuple):
    path: Path
    line: int  # that a test must reach
    diff: str
    code: Callable[[], CodeType]


def mutants_of(path):
    for top in ast.parse(path.read_text("utf-8")).body:
        for function in top.body if isinstance(top, ast.ClassDef) else [top]:
            if not isinstance(function, ast.FunctionDef):
                continue
            for node, field, put, statement in places_in(function):
                for fault in faults_in(node, field):
                    old, new = (" ".join(ast.unparse(each).split())[:110] for each in (node, fault))
                    code = partial(compiled, path, top, function.name, partial(put, fault))
                    reached = statement.test if isinstance(statement, ast.If) else statement
                    yield Mutant(path, reached.lineno, f"{node.lineno}: {old}  =>  {new}", code)


def compiled(path, top, name, mutate):
    mutate()
    code = compile(ast.fix_missing_locations(ast.Module([top], [])), str(path), "exec")
    for wanted in [top.name, name] if isinstance(top, ast.ClassDef) else [name]:
        code = next(each for each in code.co_consts if getattr(each, "co_name", "") == wanted)
    return code


class Collector:
    def __init__(self):
        self.tests = []

    def pytest_collection(self):
        """Any failing example will do, so none is shrunk."""
        hypothesis.settings.register_profile(
            "mutants", hypothesis.settings(), phases=["explicit", "generate"]
        )
        hypothesis.settings.load_profile("mutants")

    def pytest_collection_finish(self, session):
        for item in session.items:
            given = item.callspec.params if hasattr(item, "callspec") else {}
            takes_no_fixture = inspect.signature(item.obj).parameters.keys() <= given.keys()
            if takes_no_fixture and not inspect.iscoroutinefunction(item.obj):
                self.tests.append(partial(item.obj, **given))


def clear_caches(modules):
    for module in modules:
        for value in vars(module).values():
            if hasattr(value, "cache_clear"):
                value.cache_clear()


@contextmanager
def lines_reached(files):
    reached = set()

    def note(frame, _event, _arg):
        reached.add((frame.f_code.co_filename, frame.f_lineno))
        return note

    sys.settrace(lambda frame, *_: note if frame.f_code.co_filename in files else None)
    try:
        yield reached
    finally:
        sys.settrace(None)


class Laboratory:
    def __init__(self, tests, paths):
        self.tests, self.seconds, self.reaching = tests, [], defaultdict(list)
        files = set(map(str, paths))
        self.modules = {m.__file__: m for m in list(sys.modules.values()) if vars(m).get("__file__") in files}
        for number, test in enumerate(tests):
            test()  # builds whatever the tests keep, such as ledgers, with the true code
            clear_caches(self.modules.values())
            began = time.process_time()
            with lines_reached(files) as reached:
                test()
            self.seconds.append(time.process_time() - began)
            for place in reached:
                self.reaching[place].append(number)
        functions = (each for each in gc.get_objects() if type(each) is FunctionType)
        self.functions = {(f.__code__.co_filename, f.__code__.co_qualname): f for f in functions}
        self.running = memoryview(mmap.mmap(-1, 4)).cast("i")  # shared with each fork
        self.killers = []
        gc.freeze()

    def kills(self, mutant):
        """The tests that killed the last few mutants go first, and then the quickest."""
        numbers = self.reaching[str(mutant.path), mutant.line]
        numbers = sorted(numbers, key=lambda n: (n not in self.killers[-4:], self.seconds[n]))
        if not numbers:
            return False
        self.running[0] = -1
        if (child := os.fork()) == 0:
            try:
                self._run(mutant, numbers)
                os._exit(0)
            finally:
                os._exit(1)
        killed = os.waitpid(child, 0)[1] != 0
        if self.running[0] < 0:
            sys.exit(f"This mutant cannot be made: {mutant.path}:{mutant.diff}")
        if killed and self.seconds[self.running[0]] < 0.1:
            self.killers.append(self.running[0])
        return killed

    def _run(self, mutant, numbers):
        code = mutant.code()
        self.functions[code.co_filename, code.co_qualname].__code__ = code
        clear_caches([self.modules[code.co_filename]])
        for number in numbers:
            self.running[0] = number
            signal.setitimer(signal.ITIMER_PROF, SPARE_CPU_SECONDS + 3 * self.seconds[number])
            self.tests[number]()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="*", default=["rules", "verify"], help="such as rules/doubt.py or verify"
    )
    named = [SOURCE / name.removeprefix("src/pointsman/") for name in parser.parse_args().files]
    if missing := [path for path in named if not path.exists()]:
        parser.error(f"there is no {missing[0]}")
    paths = [path for each in named for path in (sorted(each.glob("*.py")) if each.is_dir() else [each])]
    collector = Collector()
    options = ["--collect-only", "-qqq", "-m", "not integration", "--assert=plain"]
    if pytest.main([*options, *(str(ROOT / each) for each in TESTS)], [collector]):
        sys.exit("The tests cannot be collected.")
    laboratory, killed, made = Laboratory(collector.tests, paths), 0, 0
    for path in paths:
        mutants = list(mutants_of(path))
        survivors = [mutant for mutant in mutants if not laboratory.kills(mutant)]
        killed, made = killed + len(mutants) - len(survivors), made + len(mutants)
        if mutants:
            print(f"{path.relative_to(SOURCE)}: {len(mutants) - len(survivors)} of {len(mutants)} killed")
        for mutant in survivors:
            print(f"  {mutant.diff}", flush=True)
    print(
        f"{killed} of {made} mutants killed ({killed / max(made, 1):.1%}) by {len(collector.tests)} tests,",
        end="",
    )
    print(f" in {sum(os.times()[:4]):.0f} s of CPU.")


if __name__ == "__main__":
    main()
