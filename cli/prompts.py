"""`inspect prompts`: the variants of an LLM's guidance, and what their children gained."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict

from ..archive import Candidate, Store
from ..mutators.llm.guidance import Population
from .terminal import print_json, print_table, say


def population_of(store: Store, candidates: Iterable[Candidate]) -> Population:
    """Each variant gets its evidence before it has heirs, whose scores would follow every change of its own."""
    children, population = defaultdict(list), Population(())
    for candidate in candidates:
        children[candidate.genes.get("prompt")].append(candidate)
    for variant in store.transcript.variants():
        population.add(variant)
        for candidate in children[variant.id]:
            population.tell(candidate)
    return population


def print_prompts(store: Store, json: bool) -> None:
    population = population_of(store, store.comparable())
    scored = [(variant, population.scores[number]) for number, variant in population.variants.items()]
    if json:
        print_json(
            [asdict(each) | {"uses": score.uses, "score": score.mean, "error": score.error} for each, score in scored]
        )
    elif scored:
        rows = (
            [str(each.id), str(each.parent or ""), str(score.uses), f"{score.mean:+.2f} ± {score.error:.2f}", each.note]
            for each, score in scored
        )
        print_table(["id", "from", "uses", "gain (log)", "what changed"], rows)
        for name, text in (best := population.ranked()[0]).sections.items():
            say(f"\n{name}, in variant {best.id}", "bold")
            say(text)
    else:
        say("This run has used no LLM, so it has no prompts.")
