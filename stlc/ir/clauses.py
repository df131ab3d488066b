"""Formulas lowered to clauses: disjunctions of smooth comparisons, each an instance of a template.

Staying out of a box is one clause with four faces. A thousand boxes are a thousand clauses of one
template, so they share its kernels. What is left of a formula is a tree over its clauses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from stlc.ir.corners import STEERABLE, smooth_parts, split_side
from stlc.ir.expr import ZERO, Expr, kinds, substitute, var, walk
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Exact,
    Formula,
    Or,
    Release,
    Until,
    children,
    conjuncts,
    normal_form,
    with_children,
)
from stlc.ir.limits import rounding
from stlc.ir.semantics import INF, worst_if_nan
from stlc.ir.shapes import OPAQUE, Family, families, is_propositional

MOST_FACES = 16  # of a clause; a longer disjunction stays in the tree
MOST_DISTRIBUTED = 8  # parts of an `and` that an `or` is distributed over
DECISIVE = 1e3  # the value of a comparison that no plan can change, in units of a comparison's size
AHEAD = var("ahead")  # 1 where margins count: at the samples still to come, and not between them
MOVING = (*sorted(STEERABLE), "time")  # the kinds of slot that a clause has derivatives by
_OWN_MARGIN = var("own margin")


@dataclass(frozen=True)
class Face:
    """One comparison: `gap` must reach `margin`, or be zero if it is an `equality`."""

    gap: Expr
    margin: Expr = ZERO
    strict: bool = False
    equality: bool = False

    @cached_property
    def is_decided(self) -> bool:
        """Whether it reads only time, signals and params, so that it is plainly true or false."""
        return not kinds(self.gap) & {*STEERABLE, OPAQUE, "arrival"}

    @property
    def value(self) -> Expr:
        """At least zero where it holds. A decided face has no near miss to draw a search."""
        if not self.is_decided:
            return self.gap if self.equality else self.gap - self.margin * AHEAD
        gap = worst_if_nan(self.gap)
        return ZERO.below(gap, DECISIVE, -DECISIVE) if self.strict else gap.below(0, -DECISIVE, DECISIVE)


@dataclass(frozen=True)
class Template:
    """The slots are numbered from zero: first those that are `MOVING`, then signals, then scalars."""

    faces: tuple[Face, ...]
    slots: tuple[Expr, ...]

    @cached_property
    def moving(self) -> tuple[Expr, ...]:
        return tuple(slot for slot in self.slots if slot.kind in MOVING)

    @property
    def is_equality(self) -> bool:
        return self.faces[0].equality

    @property
    def is_decided(self) -> bool:
        return self.faces[0].is_decided

    @cached_property
    def is_opaque(self) -> bool:
        """Whether it reads other samples in a way that has no state-space form."""
        return any(slot.kind == OPAQUE for slot in self.slots)


@dataclass(frozen=True)
class Clause:
    template: Template
    leaves: tuple[Expr, ...]  # one for each slot

    @property
    def faces(self) -> list[Face]:
        """The template's, on this clause's own leaves."""
        filled, faces = dict(zip(self.template.slots, self.leaves)), []
        for face in self.template.faces:
            gap, margin = substitute([face.gap, face.margin], filled)
            faces.append(replace(face, gap=gap, margin=margin))
        return faces


@dataclass(frozen=True)
class Demand:
    """A formula to lower."""

    formula: Formula
    margin: Expr = ZERO  # a variable, or zero
    is_limit: bool = False  # a limit holds up to rounding


def reference(number: int) -> Compare:
    """A clause as a leaf of a tree."""
    return Compare(var("clause", number), ">=", ZERO)


def number_of(leaf: Compare) -> int:
    return leaf.left.data[1]


class ClauseSet:
    """Collects distinct clauses, and numbers them."""

    def __init__(self) -> None:
        self.clauses: list[Clause] = []
        self.sources: list[Formula] = []  # where each came from, for messages
        self._references: dict[tuple[int, tuple[Expr, ...]], Compare] = {}
        self._templates: dict[Template, Template] = {}

    def lower(self, demands: Sequence[Demand]) -> list[Formula]:
        """A tree for each demand. They are lowered together, so that they share templates."""
        parts = _Parts()
        skeletons = [parts.skeleton(normal_form(each.formula), each, sustained=False) for each in demands]
        trees: dict[Formula, Formula] = {}
        for context, placeholders in parts.by_context.items():
            for family in families(placeholders):
                pattern = self._pattern(family, context)
                for member, leaves in zip(family.members, family.leaves):
                    for margin, placeholder in placeholders[member].items():
                        trees[placeholder] = self._instance(pattern, (*leaves, margin), member)
        return [_filled(skeleton, trees) for skeleton in skeletons]

    def add_values(self, values: Sequence[Expr]) -> list[int]:
        """Expressions that are no comparisons, such as terms of the cost, as clauses of one face."""
        parts, numbers = [Compare(value, ">=", ZERO) for value in values], {}
        for family in families(parts):
            assert isinstance(family.template, Compare)
            pattern = self._template([Face(family.template.left)], family)
            for member, leaves in zip(family.members, family.leaves):
                numbers[member] = self._add(pattern, leaves, member)
        return [numbers[part] for part in parts]

    def _add(self, pattern: _Leaf, leaves: tuple[Expr, ...], source: Formula) -> int:
        self.clauses.append(Clause(pattern.template, tuple([leaves[place] for place in pattern.places])))
        self.sources.append(source)
        return len(self.clauses) - 1

    def _instance(self, pattern: _Pattern, leaves: tuple[Expr, ...], source: Formula) -> Formula:
        if isinstance(pattern, _Leaf):
            key = id(pattern.template), tuple([leaves[place] for place in pattern.places])
            if key not in self._references:
                self._references[key] = reference(self._add(pattern, leaves, source))
            return self._references[key]
        join, parts = pattern
        return join(tuple(self._instance(part, leaves, source) for part in parts))

    def _pattern(self, family: Family, context: _Context) -> _Pattern:
        """What every member of a family lowers to."""

        def convert(tree: _Tree) -> _Pattern:
            if isinstance(tree, list):
                return self._template(tree, family)
            return tree[0], [convert(part) for part in tree[1]]

        split = smooth_parts(family.template, factored=context.is_limit, nested=True)
        return convert(_clausal(split, _OWN_MARGIN if context.has_margin else ZERO, context))

    def _template(self, faces: list[Face], family: Family) -> _Leaf:
        """Slots are renumbered, so that equal clauses of different families are one template."""
        available = [*family.slots, _OWN_MARGIN]
        exprs = [expr for face in faces for expr in (face.gap, face.margin)]
        used = [leaf for leaf in walk(exprs) if leaf.op == "var" and leaf is not AHEAD]
        used.sort(key=lambda slot: 0 if slot.kind in MOVING else 1 if slot.kind == "signal" else 2)
        slots = tuple(var(slot.data[0], place) for place, slot in enumerate(used))
        renamed = substitute(exprs, dict(zip(used, slots)))
        faces = [replace(face, gap=gap, margin=m) for face, gap, m in zip(faces, renamed[::2], renamed[1::2])]
        template = Template(tuple(faces), slots)
        template = self._templates.setdefault(template, template)
        return _Leaf(template, [available.index(slot) for slot in used])


@dataclass(frozen=True)
class _Context:
    has_margin: bool
    is_limit: bool
    sustained: bool  # it must hold over a stretch of time, and not at one chosen instant


@dataclass(frozen=True)
class _Leaf:
    template: Template
    places: list[int]  # of its slots among the family's


_Pattern = _Leaf | tuple[type[And | Or], list["_Pattern"]]
_Tree = list[Face] | tuple[type[And | Or], list["_Tree"]]  # a list is a clause


class _Parts:
    """The propositional parts of some formulas, each with a placeholder that stands for it."""

    def __init__(self) -> None:
        self.by_context: dict[_Context, dict[Formula, dict[Expr, Formula]]] = {}
        self._done: dict[tuple[Formula, Expr, bool, bool], Formula] = {}

    def skeleton(self, formula: Formula, demand: Demand, sustained: bool) -> Formula:
        key = formula, demand.margin, demand.is_limit, sustained
        if key not in self._done:
            self._done[key] = self._skeleton(formula, demand, sustained)
        return self._done[key]

    def _skeleton(self, formula: Formula, demand: Demand, sustained: bool) -> Formula:
        if isinstance(formula, Compare):
            arms = split_side(formula)  # `min` over many obstacles must become parts that can be grouped
            formula = arms if isinstance(arms, And) else formula
        if isinstance(formula, Exact):
            return self.skeleton(formula.body, replace(demand, margin=ZERO), sustained)
        if not isinstance(formula, And) and is_propositional(formula) and (sustained or _is_small(formula)):
            context = _Context(demand.margin is not ZERO, demand.is_limit, sustained)
            placeholders = self.by_context.setdefault(context, {}).setdefault(formula, {})
            return placeholders.setdefault(demand.margin, reference(-1))
        if isinstance(formula, Until | Release):
            left = self.skeleton(formula.left, demand, isinstance(formula, Until))
            return with_children(
                formula, [left, self.skeleton(formula.right, demand, isinstance(formula, Release))]
            )
        if isinstance(formula, Or) and sustained:  # `in_box implies …` has the box as one clause
            plain = [part for part in formula.parts if isinstance(part, Compare)]
            if 1 < len(plain) < len(formula.parts):
                formula = Or((Or(tuple(plain)), *(part for part in formula.parts if part not in plain)))
        if isinstance(formula, Always | Eventually):
            sustained = isinstance(formula, Always)
        return with_children(formula, [self.skeleton(part, demand, sustained) for part in children(formula)])


def _is_small(formula: Formula) -> bool:
    return len(children(formula)) <= MOST_FACES


def _filled(skeleton: Formula, trees: dict[Formula, Formula]) -> Formula:
    if skeleton not in trees:
        filled = with_children(skeleton, [_filled(part, trees) for part in children(skeleton)])
        trees[skeleton] = And(tuple(conjuncts(filled))) if isinstance(filled, And) else filled
    return trees[skeleton]


def _clausal(formula: Formula, margin: Expr, context: _Context) -> _Tree:
    if isinstance(formula, Compare):
        return [_face(formula, margin, context)]
    if isinstance(formula, Exact):
        return _clausal(formula.body, ZERO, context)
    assert isinstance(formula, And | Or)
    join, parts = type(formula), []
    for part in (_clausal(part, margin, context) for part in formula.parts):
        parts += part[1] if isinstance(part, tuple) and part[0] is join else [part]
    # A goal's alternatives stay in the tree, where a solver can choose between them.
    return _disjunction(parts) if join is Or and context.sustained else (join, parts)


def _disjunction(options: list[_Tree]) -> _Tree:
    """Plain comparisons join in one clause, and `a or (b and c)` becomes `(a or b) and (a or c)`."""
    faces = [face for option in options if _is_plain(option) for face in option]
    others = [option for option in options if not _is_plain(option)]
    if not faces or len(faces) > MOST_FACES:
        return Or, options
    conjunctions = [option for option in others if isinstance(option, tuple)]
    merged: _Tree = faces  # type: ignore[assignment]
    if len(conjunctions) == 1:
        parts = conjunctions[0][1]
        if len(parts) <= MOST_DISTRIBUTED and all(map(_is_plain, parts)):
            others.remove(conjunctions[0])
            merged = And, [[*faces, *part] for part in parts]  # type: ignore[list-item]
    return (Or, [merged, *others]) if others else merged


def _is_plain(tree: _Tree) -> bool:
    return isinstance(tree, list) and not any(face.equality or face.is_decided for face in tree)


def _face(compare: Compare, margin: Expr, context: _Context) -> Face:
    face = Face(compare.value, margin, compare.strict)
    if not face.is_decided:
        return Face(compare.left - compare.right, equality=True) if compare.relation == "==" else face
    slack = rounding(compare.left, compare.right) if context.is_limit and not compare.strict else ZERO
    return Face(face.gap + slack.below(INF, slack, 0), strict=face.strict)
