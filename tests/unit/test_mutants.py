from tools.mutants import MUTANTS, ROOT


def test_each_planted_bug_still_has_its_place():
    """The mutants run outside CI, and would otherwise rot unseen."""
    core = ROOT / "src" / "dsh_trio" / "sansio"
    counts = {bug: (core / f"_{name}.py").read_text().count(old) for bug, name, old, _ in MUTANTS}
    assert counts == dict.fromkeys(counts, 1)
