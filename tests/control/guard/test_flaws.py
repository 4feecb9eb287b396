import pytest

from ratchet.control.guard.flaws import load_doubts, run_bit_doubts
from ratchet.control.guard.repo import FILE, RUNNABLE, Blob
from ratchet.skills.skillset import SkillSet

GOOD = "---\nname: a\ndescription: Does a.\n---\nBody.\n"
LOOSE = GOOD.replace("Does a.", "Use when: asked")


@pytest.mark.parametrize(
    ("old", "new", "flaw"),
    [
        (GOOD, " \n", "is empty"),
        (None, "", "is empty"),
        (GOOD, GOOD[:20], "never closed"),
        (GOOD, LOOSE, "not valid YAML"),
        (GOOD, GOOD.replace("Does a.", "[" * 5000), "not valid YAML"),
        (GOOD, "Body.\n", "lost its name and description"),
        (GOOD, GOOD.replace("description", "descripton"), "lost its description"),
        (LOOSE, LOOSE + "More.\n", None),
        (GOOD, "\ufeff" + GOOD.replace("Does a.", ">\n  Does: é").replace("\n", "\r\n"), None),
        (None, "Plain text.\n---\n", None),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_only_a_flaw_that_the_edit_brings_in_is_a_doubt(old, new, flaw):
    before, after = (SkillSet({} if text is None else {"a/SKILL.md": text}) for text in (old, new))
    assert [flaw in doubt.message for doubt in load_doubts(before, after)] == [True] * bool(flaw)


def test_a_script_that_can_no_longer_be_run_is_uncovered():
    plain, runnable = ({"a/run.sh": Blob(mode, "1")} for mode in (FILE, RUNNABLE))
    assert [doubt.cause for doubt in run_bit_doubts(runnable, plain)] == ["uncovered"]
    assert not [*run_bit_doubts(plain, runnable), *run_bit_doubts({}, plain)]
