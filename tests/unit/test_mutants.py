from tools.mutants import MUTANTS, ROOT, source_of


def test_each_planted_bug_still_has_its_place():
    """The mutants run outside CI, and would otherwise rot unseen."""
    package = ROOT / "src" / "dsh_trio"
    counts = {bug: source_of(package, name).read_text().count(old) for bug, name, old, _ in MUTANTS}
    assert counts == dict.fromkeys(counts, 1)
