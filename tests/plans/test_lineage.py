import json

import pytest
from support import folder_of, shop_rows

import dpcloak
from dpcloak import Error

COUNT = "SELECT COUNT(*) FROM t"


@pytest.fixture
def own(create):
    return create(shop_rows(2000), epsilon=100, delta=1e-4)


def paid(workspace, epsilon, **options):
    return workspace.query(COUNT, epsilon=epsilon, fresh=True, **options).receipt.id


def pooled(workspace, *names):
    return workspace.pool(names)["epsilon"]


def test_what_two_hold_counts_once_and_the_public_counts_for_all(own, cli):
    first, second, third = (paid(own, epsilon) for epsilon in (1, 2, 4))
    own.give(first, "Ann, Bo's lab")
    cli("ledger", "give", second, "--to", "ann", "-w", folder_of(own))
    assert [pooled(own, *names) for names in (["ann"], ["Bo's lab"], ["ANN", "bo's lab"])] == [3, 1, 3]
    own.give(third, "public")
    assert [(line["recipient"], line["epsilon"]) for line in own.recipients()] == [
        ("Ann", 7),
        ("Bo's lab", 5),
        ("public", 4),
    ]
    assert (
        json.loads(cli("ledger", "pool", "ann", "-w", folder_of(own), "--format", "json").stdout)["epsilon"]
        == 7
    )
    assert "Did you mean Ann" in cli("ledger", "pool", "anne", "-w", folder_of(own), code=2).stderr
    with pytest.raises(Error, match="No finished request"):
        own.give("0" * 16, "ann")


def test_an_allowance_counts_whole_and_what_was_published_stays_known(own):
    own.analysts.add("cy", epsilon=8)
    own.analysts.grant("cy", epsilon=16)
    own.grant_allowance("project", epsilon=32)
    own.give(paid(own, 0.01, allowance="project"), "dee")
    own.analysts.publish(shown := paid(own, 1))
    own.analysts.withdraw(shown)
    assert [pooled(own, *names) for names in (["cy"], ["dee"], ["dee", "project"], ["cy", "dee"])] == [
        25,
        32,
        32,
        57,
    ]


def test_a_part_counts_as_its_plan_and_reused_caps_as_their_answer(own):
    bundle = own.release_plan({"parts": {"a": {"sql": COUNT}, "b": {"sql": COUNT}}}, epsilon=2, to="ann")
    own.give(bundle.parts["a"].receipt.id, "bo")
    paid(own, 4)
    own.give((later := own.query(COUNT, error=500).receipt).id, "cy")
    assert [pooled(own, name) for name in ("ann", "bo", "cy")] == [2, 2, pytest.approx(4 + later.epsilon)]


def test_what_no_guarantee_covers_is_named(own):
    dpcloak.risk.anonymize("t", quasi="region", workspace=own)
    own.give(own.history()[-1]["id"], "ann")
    found = own.pool("ann")
    assert found["holdings"][0]["epsilon"] is None and "NOT covered" in found["warnings"][0]


def test_after_a_restore_everybody_may_hold_all_that_came_before(own, tmp_path):
    own.give(paid(own, 1), "ann")
    later = paid(own, 2)
    own.backup_ledger(tmp_path / "backup")
    own.give(later, "ann")
    (folder_of(own) / ".dpcloak/ledger.sqlite").unlink()
    own.restore_ledger(tmp_path / "backup", spent_epsilon=4, spent_delta=0)
    assert pooled(own, "ann") == 7
