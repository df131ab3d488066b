"""Finds the declaration that each name refers to, before anything is evaluated."""

from collections import ChainMap
from collections.abc import Iterable, Sequence

from lark import Token

from stlc.errors import Source
from stlc.frontend import diagnostics
from stlc.frontend.diagnostics import Mistake
from stlc.frontend.functions import FUNCTIONS
from stlc.frontend.resource_limits import MAX_NODES
from stlc.frontend.settings import CHOICES
from stlc.frontend.syntax import (
    DECLARATIONS,
    ONE_OFF,
    STATEMENTS,
    TEMPORAL,
    Node,
    descendants,
    task_name,
    tokens_of,
)
from stlc.frontend.syntax_hints import FOREIGN_WORDS

_MAX_SUGGESTIONS = 50  # each one reads every name in the file


class Names:
    """A declaration is the node of its name. A use of a built-in function has none."""

    def __init__(self, source: Source, statements: Sequence[Node]) -> None:
        self.source = source
        self.targets: dict[Node, Node] = {}  # from each use to its declaration
        self.statements: dict[Node, Node] = {}  # from each top-level declaration to its statement
        self.tasks: dict[str, Node] = {}
        self.sizes: dict[Node, int] = {}  # the fewest nodes that a call of each function expands to
        self.reading_rho: set[Node] = set()  # statements that call `rho`, or use one that does
        self.mistakes: list[Mistake] = []
        self.faulty: set[Node] = set()  # statements, equations and settings that cannot be lowered
        self.scope: ChainMap[str, Node] = ChainMap()
        self._given: dict[str, Node] = {}
        self._doubtful: set[str] = set()  # names that a broken statement may have meant to declare
        self._anywhere = {s.parts[0].word: s for s in reversed(statements) if s.kind in DECLARATIONS}
        for self._current in statements:
            self._statement(self._current)

    def _report(self, mistake: Mistake | None) -> None:
        self.faulty.add(self._current)
        self.mistakes += [mistake] if mistake else []

    def _line(self, node: Node) -> int:
        return next(tokens_of(node)).line or 1

    def _once(self, what: str, node: Node) -> bool:
        first = self._given.setdefault(what, node)
        if first is not node:
            self._report(diagnostics.duplicate(node.span, what, self._line(first)))
        return first is node

    def _statement(self, statement: Node) -> None:
        kind, parts = statement.kind, statement.parts
        if kind in ONE_OFF:
            self._once(f"`{kind}`", Node(kind, [statement.items[0]]))
        match kind:
            case "broken":
                self._broken(list(tokens_of(statement)))
            case _ if kind in DECLARATIONS:
                self._declaration(statement)
            case "horizon":
                self._uses(*parts[:2])
            case "dynamics" | "plant":
                for self._current in parts:
                    self._subject(self._current.parts[0], "state", f"the {kind} equation")
                    self._uses(self._current.parts[1])
            case "noise":
                self._subject(parts[0], "state", "the noise")
                self._uses(parts[1])
            case "task":
                self._uses(parts[-1])
                self._task(statement)
            case "margin":
                self._margin(statement)
            case "funnel":
                self._subject(parts[0], "predicate", "the funnel")
                for setting in parts[1:]:
                    self._once(f"`{setting.parts[0].word}` of `{parts[0].word}`", setting.parts[0])
                    self._uses(setting.parts[1])
            case "solver":
                for self._current in parts:
                    key, value = self._current.parts
                    self._once(f"the setting `{key.word}`", key)
                    if key.word not in CHOICES:
                        self._uses(value)
            case _:
                self._uses(*parts)

    def _broken(self, tokens: list[Token]) -> None:
        self._report(None)
        listed = tokens[0] in ("signal", "input")  # as in `signal a, b`
        for previous, token, following in zip(tokens, tokens[1:], [*tokens[2:], ""]):
            misspelt_keyword = previous is tokens[0] and previous not in STATEMENTS
            if previous in DECLARATIONS or misspelt_keyword or following == "=" or listed:
                self._doubtful.add(token.value)
        if tokens[0] == "task":
            self._task(self._current)

    def _declaration(self, statement: Node) -> None:
        name, *rest = statement.parts
        if parameters := statement.part("parameters"):
            self.scope = self.scope.new_child()
            for parameter in parameters.parts:
                self._local(parameter)
            self._uses(rest[-1])
            self.scope = self.scope.parents
            called = (self.targets.get(node, node) for node in descendants(rest[-1]))
            self.sizes[name] = sum(self.sizes.get(node, 1) for node in called)
            if self.sizes[name] > MAX_NODES:
                self._report(diagnostics.too_many_nodes(rest[-1].span))
                del self.sizes[name]
        else:
            self._uses(*rest)
        if self._once(f"the name `{name.word}`", name):
            self.scope[name.word] = name
            self.statements[name] = statement

    def _local(self, name: Node) -> None:
        if first := self.scope.maps[0].get(name.word):
            self._report(diagnostics.duplicate(name.span, f"the name `{name.word}`", self._line(first)))
        self.scope[name.word] = name

    def _task(self, statement: Node) -> None:
        named = len(statement.parts) == 2
        name = task_name(statement.parts[0]) if named else f"task{len(self.tasks) + 1}"
        if name == "t" or not (
            name.strip() and name.isprintable()
        ):  # `t` is the time's column beside the tasks'
            wanted = "visible text on one line, other than `t`"
            self._report(diagnostics.bad_value(statement.parts[0].span, "a task's name", wanted))
        elif self._once(f"the task `{name}`", statement.parts[0] if named else statement):
            self.tasks[name] = statement

    def _margin(self, statement: Node) -> None:
        self._uses(statement.parts[-1])
        name = statement.parts[0]
        if len(statement.parts) == 1:
            self._once("`margin`", statement)
        elif (task := task_name(name)) in self.tasks:
            self._once(f"the margin of `{task}`", name)
            self.targets[name] = (self.tasks[task].parts or [name])[0]
        else:
            self._missing(name, diagnostics.not_of_kind(name, "task", self._suggest(name, self.tasks)))

    def _subject(self, name: Node, kind: str, what: str) -> None:
        """The state or predicate that an equation, a noise or a funnel is about."""
        target = self.scope.get(name.word)
        if target and self.statements[target].kind == kind:
            self.targets[name] = target
            self._once(f"{what} of `{name.word}`", name)
        elif not target and name.word in self._anywhere:
            self._unknown(name)
        else:
            options = (known.word for known, statement in self.statements.items() if statement.kind == kind)
            self._missing(name, diagnostics.not_of_kind(name, kind, self._suggest(name, options)))

    def _uses(self, *nodes: Node) -> None:
        for node in nodes:
            match node.kind:
                case "name":
                    self._use(node, None)
                case "call":
                    self._use(node.parts[0], node)
                    self._uses(*node.parts[1:])
                case "generator":
                    self.scope = self.scope.new_child()
                    for loop in node.parts[1:]:
                        self._uses(loop.parts[1])
                        self._local(loop.parts[0])
                    self._uses(node.parts[0])
                    self.scope = self.scope.parents
                case _:
                    self._uses(*node.parts)

    def _use(self, name: Node, call: Node | None) -> None:
        word, target = name.word, self.scope.get(name.word)
        if target is None and (word not in FUNCTIONS or not call and word in self._anywhere):
            return self._unknown(name)
        if target:
            self.targets[name] = target
        if self.statements.get(target) in self.reading_rho if target else word == "rho":
            self.reading_rho.add(self._current)
        parameters = self.statements[target].part("parameters") if target in self.statements else None
        if target and not parameters:
            if call and any(node.kind == "keyword" and node.word == "t" for node in call.parts[1:]):
                self._report(diagnostics.indexed_by_time(call.span, word))
            elif call:
                self._report(diagnostics.not_callable(name))
        elif call is None:
            self._missing(name, diagnostics.not_called(name))
        elif call.part("generator") and (target or not FUNCTIONS[word].takes_for):
            others = (other for other, function in FUNCTIONS.items() if function.takes_for)
            self._report(diagnostics.stray_generator(call.span, word, others))
        else:
            least, most = (len(parameters.parts),) * 2 if parameters else FUNCTIONS[word].counts
            if not least <= len(call.parts) - 1 <= most:
                self._report(diagnostics.wrong_count(call.span, word, least, most, len(call.parts) - 1))
        return None

    def _unknown(self, name: Node) -> None:
        word, later = name.word, self._anywhere.get(name.word)
        if later is self._current:
            mistake = diagnostics.recursive(name)
        elif later:
            mistake = diagnostics.declared_later(name, self._line(later))
        elif word.rstrip("_") in FOREIGN_WORDS:
            mistake = diagnostics.foreign(name.span, word, FOREIGN_WORDS[word.rstrip("_")])
        elif word in self.tasks:
            mistake = diagnostics.unknown_name(name, "it is a task; name its formula with `let`")
        else:
            options = (word for words in (FUNCTIONS, TEMPORAL, self.scope) for word in words)
            mistake = diagnostics.unknown_name(name, self._suggest(name, options))
        self._missing(name, mistake)

    def _suggest(self, name: Node, options: Iterable[str]) -> str | None:
        if name.word in self._doubtful or len(self.mistakes) >= _MAX_SUGGESTIONS:
            return None
        return diagnostics.suggest(name.word, options)

    def _missing(self, name: Node, mistake: Mistake) -> None:
        self._report(None if name.word in self._doubtful else mistake)
