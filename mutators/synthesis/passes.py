"""The passes that a kernel makes over its reduced axes, in any language."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .kernel import Kernel, Operand, Term, cost, is_accumulated, is_mask, walk


@dataclass(frozen=True)
class Pass:
    """One loop over the reduced axes."""

    reductions: list[Term]
    stores: list[tuple[Operand, Term]]

    @property
    def roots(self) -> list[Term]:
        return [term.args[0] for term in self.reductions] + [term for _, term in self.stores]


def passes(kernel: Kernel, online: Mapping[Term, Term] | None = None) -> list[Pass]:
    """Everything is done in the first pass that can do it. The sums in `online` come with their maxima, unlisted."""
    riders = set((online or {}).values())
    stage = kernel.stages(riders)
    whole = [(operand, term) for operand, term in kernel.stores if set(kernel.reduced) <= set(operand.axes)]
    found = [
        Pass(
            [term for term in stage if is_accumulated(term) and stage[term] == number + 1 and term not in riders],
            [(operand, term) for operand, term in whole if stage[term] == number],
        )
        for number in range(max(stage.values()) + 1)
    ]
    return [each for each in found if each.roots]


def shifted_sums(kernel: Kernel) -> dict[Term, Term]:
    """For each max(x) that only steadies a sum(exp(x - max(x))): that sum, which then carries any NaN of x."""
    found = {}
    for total in kernel.terms:
        match total:
            case Term("sum", (Term("exp", (Term("sub", (x, Term("max", (same,)) as top)),)),)) if x is same:
                needs = [set(walk([term])) for _, term in kernel.stores]
                if all(total in each for each in needs if top in each):
                    found[top] = total
    return found


def worth_keeping(kernel: Kernel, made: Iterable[Pass], least: int) -> list[Term]:
    """The outermost terms that a pass needs and an earlier one had, if computing them again costs over `least`."""
    fixed = [term for term in kernel.terms if term.axes.isdisjoint(kernel.reduced)]
    kept: list[Term] = []
    earlier: set[Term] = set()
    for each in made if len(kernel.reduced) == 1 else ():
        terms = list(walk(each.roots, stop=[*fixed, *kept]))
        edge = [*each.roots, *(arg for term in terms if term not in earlier for arg in term.args)]
        for term in dict.fromkeys(edge):
            if term in earlier and cost(walk([term], stop=[*fixed, *kept])) > least and not is_mask(term):
                kept.append(term)
        earlier.update(walk(each.roots, stop=[*fixed, *kept]))
    return kept


def row_results(kernel: Kernel) -> list[tuple[Operand, Term]]:
    """What is stored once the passes are over."""
    return [(operand, term) for operand, term in kernel.stores if not set(kernel.reduced) & set(operand.axes)]
