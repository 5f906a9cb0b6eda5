import sqlite3

import pytest
from helpers import spec
from hypothesis import given, settings
from hypothesis import strategies as st
from kernelqd.archive import Call, Proposal, Store, migrations
from kernelqd.archive.grid import Grid
from kernelqd.conf import Config, UsageError
from kernelqd.evaluators import Evaluation, Ratio, Timing


def measured(cell, fitness, status="ok"):
    timing = Timing(
        "n=1", {"kernel": 1, "eager": fitness}, {"eager": Ratio(fitness, fitness, fitness)}, 5, "warm", 0.5, ""
    )
    return Evaluation(status, cell=cell, timings=(timing,), hardware="here")


def new_store(folder):
    store = Store.create(folder, Config(), spec("x").resized({"rows": [1, 2]}))
    store.set(hardware="here")
    return store


@pytest.fixture
def folder(tmp_path):
    with new_store(tmp_path / "a run #1?") as store:
        store.add_evaluation(store.add_candidate(Proposal("text", "test")).id, measured((0, 0, 0), 2.0), "search", 1)
    return store.folder


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.text(), st.tuples(*[st.integers(0, 3)] * 3), st.integers(1, 999), st.sampled_from(["ok", "wrong"])
        ),
        max_size=12,
        unique_by=lambda row: row[2],
    )
)
def test_what_is_stored_comes_back_and_the_grid_agrees_with_it(tmp_path_factory, rows):
    grid = Grid()
    with new_store(tmp_path_factory.mktemp("run")) as store:
        for text, cell, fitness, status in rows:
            candidate = store.add_candidate(Proposal(text, "llm", (1,), text, {"k": text}))
            store.transcript.save(Call("mutate", "m", text, {"k": text}, text, usd=0.5))
            store.add_evaluation(candidate.id, measured(cell, fitness / 100, status), "search", 1)
            grid.tell(store.candidate(candidate.id))
    with Store.open(store.folder) as store:
        for candidate, (text, cell, fitness, status) in zip(store.candidates(), rows, strict=True):
            assert candidate.evaluation == measured(cell, fitness / 100, status)
            assert (
                store.source(candidate.id) == store.transcript.call(candidate.id).reply == candidate.genes["k"] == text
            )
        right = sorted((fitness / 100, cell) for _, cell, fitness, status in rows if status == "ok")
        assert grid.thresholds() == {cell: fitness for fitness, cell in right}
        assert grid.elites() == store.elites() == Grid(store.candidates()).elites()
        assert store.transcript.spending().usd == len(rows) / 2
        assert store.task.sizes == {"rows": (1, 2)}


def test_a_later_evaluation_replaces_an_earlier_one(folder):
    with Store.open(folder, to_write=True) as store:
        second = store.add_candidate(Proposal("other", "test"))
        assert store.pending() == [second]
        store.add_evaluation(second.id, measured((0, 0, 0), 1.5), "search", 2)
        store.add_evaluation(1, Evaluation("wrong"), "confirm", 3)
        assert (store.best().candidate.id, store.best().is_confirmed) == (second.id, False)
        store.add_evaluation(second.id, measured((0, 0, 0), 1.4), "confirm", 4)
        assert (store.best().evaluation.fitness, store.best().is_confirmed) == (pytest.approx(1.4), True)
        assert store.count_evaluated() == 2
        store.set(hardware="elsewhere")
        assert store.elites() == []


def test_there_is_one_writer_and_any_number_of_readers(folder):
    with Store.open(folder, to_write=True), Store.open(folder) as reader:
        assert reader.state == "running"
        with pytest.raises(UsageError, match="Another process"):
            Store.open(folder, to_write=True)
    with Store.open(folder) as reader:
        assert reader.state == "stopped"


def test_nothing_is_overwritten(folder, write):
    with pytest.raises(UsageError, match="already holds a run"):
        new_store(folder)
    with pytest.raises(UsageError, match="not an empty folder"):
        new_store(write("notes/mine.txt", "kept").parent)


def test_an_older_format_is_migrated_in_memory_to_read_and_on_disk_to_write(folder, monkeypatch):
    before = (folder / "store.sqlite").read_bytes()
    monkeypatch.setattr(
        migrations, "STEPS", [*migrations.STEPS, lambda db: db.execute("UPDATE candidates SET mutator = 'new'")]
    )
    with Store.open(folder) as store:
        assert store.candidate(1).mutator == "new"
    assert (folder / "store.sqlite").read_bytes() == before
    Store.open(folder, to_write=True).close()
    monkeypatch.undo()
    with pytest.raises(UsageError, match="from a newer kernelqd"):
        Store.open(folder, to_write=True)


def test_a_failed_migration_changes_nothing(folder, monkeypatch):
    def half_done(db):
        db.execute("DELETE FROM evaluations")
        db.execute("not SQL")

    with monkeypatch.context() as patch, pytest.raises(sqlite3.OperationalError):
        patch.setattr(migrations, "STEPS", [*migrations.STEPS, half_done])
        migrations.migrate(migrations.Database(folder / "store.sqlite"))
    with Store.open(folder) as store:
        assert store.count_evaluated() == 1


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: b"x" * len(data), lambda data: data[:5000]])
def test_a_damaged_store_is_named_and_left_alone(folder, damage, cli):
    file = folder / "store.sqlite"
    file.write_bytes(damaged := damage(file.read_bytes()))
    for command in ("inspect", "resume"):
        outcome = cli(command, folder)
        assert outcome.status == 2
        assert "damaged" in outcome.err
    assert file.read_bytes() == damaged
