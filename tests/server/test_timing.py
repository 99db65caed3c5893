"""A query that one person makes slow, with and without that person."""

import time

import httpx
import pyarrow as pa
import pytest
from harness import servers
from support import folder_of, make_workspace, set_limits

import dpcloak

pytestmark = pytest.mark.xdist_group("server")
SLOW = "SELECT COUNT(*) FROM t WHERE person = 7 AND " + " AND ".join(
    f"NOT regexp_matches(upper(note), '(A|B)*C{n}(A|B)*D')" for n in range(30)
)
RESPONSE = 8


def workspace_with(folder, target_rows, seconds, facts=None):
    people = [*range(10, 200), *[7] * target_rows]
    rows = pa.table(
        {"person": people, "note": ["short"] * 190 + [f"{n}é{'ab' * 5000}" for n in range(target_rows)]}
    ).append_column("tag", [[True] * len(people)])
    workspace = set_limits(
        make_workspace(folder, rows, facts=facts or {}), response_seconds=seconds, requests_per_second=1000
    )
    return workspace, workspace.analysts.add("eve", epsilon=10, delta=0)


def watched(url, token):
    """All that the analyst can see while they wait, and when it first changes."""
    client = httpx.Client(
        base_url=f"{url}/api", headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60
    )
    body = {"sql": SLOW, "epsilon": 1, "key": "the same in both"}
    job = client.post("/queries", json=body).json()
    charged, seen = time.monotonic(), set()
    while time.monotonic() - charged < job["seconds_left"] - 1:
        views = [
            client.post("/queries", json=body).json()["state"],
            client.post("/queries", json=body | {"key": "would it be free?"}).json()["error"],
            client.get(f"/results/{job['id']}").status_code,
            client.get("/history").json()[0]["answered"],
            client.get("/me").json()["status"],
        ]
        seen.add(tuple(views))
        time.sleep(0.2)
    ended = client.get(f"/jobs/{job['id']}?wait=30").json()
    return seen, ended, time.monotonic() - charged, client


def test_a_slow_person_does_not_show_in_when_or_what_the_analyst_hears(tmp_path):
    observed, local = [], []
    for rows in (0, 300):
        workspace, token = workspace_with(tmp_path / str(rows), rows, RESPONSE)
        start = time.process_time()
        workspace.query(SLOW, epsilon=1)
        local.append(time.process_time() - start)
        with servers.served(folder_of(workspace)) as (url, _):
            seen, ended, waited, _ = watched(url, token)
        observed.append((seen, ended))
        assert RESPONSE - 0.5 < waited < RESPONSE + 1
    assert local[1] > local[0] + 0.25, "without the server, the time would tell"
    assert observed[0] == observed[1] and len(observed[0][0]) == 1 and observed[0][1]["state"] == "done"


def test_an_overrun_gives_no_answer_and_suspends_until_the_owner_has_looked(tmp_path):
    workspace, token = workspace_with(tmp_path, 6000, 1.5)
    with servers.served(folder_of(workspace)) as (url, _):
        _, ended, waited, client = watched(url, token)
        assert (ended["state"], ended["result"]) == ("failed", None) and waited > 1
        assert (
            client.post("/queries", json={"sql": "SELECT COUNT(*) FROM t", "epsilon": 1}).status_code == 402
        )
        assert (
            "eve ran past" in workspace.budget()["warnings"][-1]
            and "SUSPENDED eve" in (tmp_path / "server.log").read_text()
        )
        assert workspace.budget()["allowances"][0]["left"] == 9
        workspace.analysts.resume("eve")
        assert (
            client.post("/queries", json={"sql": "SELECT COUNT(*) FROM t", "epsilon": 1}).status_code == 200
        )
        client.get(f"/jobs/{client.get('/history').json()[0]['id']}?wait=30")
        workspace.analysts.resume("eve")
        retry = client.post("/queries", json={"sql": SLOW, "epsilon": 1, "key": "the same in both"})
        assert "cannot be run again" in retry.json()["error"]


HUNDRED = f"(VALUES {', '.join(f'({n})' for n in range(100))})"


def test_a_query_cannot_multiply_one_persons_few_rows_into_seconds(tmp_path):
    workspace, token = workspace_with(tmp_path, 1, 5, facts={"note": {"values": ["short"]}})

    def fanned(joins):
        return "".join(f" JOIN {HUNDRED} v{n}(x) ON t.person + v{n}.x >= 0" for n in range(joins))

    def selves(joins):
        return "".join(f" JOIN t t{n} ON t{n}.person = t.person" for n in range(joins))

    slow = " WHERE " + " AND ".join(f"regexp_matches(t.note || v0.x::TEXT, 'a{n}')" for n in range(5))
    with servers.served(folder_of(workspace)) as (url, _):
        remote = dpcloak.connect(url, token)
        for rest in (fanned(3), fanned(1) + slow, selves(2) + slow.replace("v0.x", "t1.note")):
            with pytest.raises(dpcloak.Error, match="steps for one person"):
                remote.query(f"SELECT COUNT(*) FROM t{rest}", epsilon=1)
        heavy = " AND ".join(f"upper(upper(upper(note))) LIKE 'a{n}%'" for n in range(150))
        with pytest.raises(dpcloak.Error, match="steps for one person"):
            remote.release("histogram", "t", columns="note", where=heavy, epsilon=1)
        cube = ", ".join(f"{HUNDRED} {name}(x)" for name in "abc")
        many = f"SELECT length(upper(a.x::TEXT || b.x::TEXT || c.x::TEXT)) FROM {cube}"
        with pytest.raises(dpcloak.Error, match="steps for one person"):
            remote.query(f"SELECT COUNT(*) FROM t WHERE t.person IN ({many})", epsilon=1)
        with pytest.raises(dpcloak.Error, match="gradient steps"):
            remote.release("model", "t", target="note", columns="tag", steps=200_000, epsilon=1)
        for rest in (fanned(1), selves(2)):
            assert remote.explain(f"SELECT COUNT(*) FROM t{rest}", epsilon=1)
        assert remote.history() == []
