import pytest

from tests.support.commands import ratchet, ratchet_json, refused
from tests.support.money import call, code


def test_raises_and_corrections_reach_a_running_server_and_the_log(project, upstream):
    project.use(upstream)
    project.env["RATCHET_DAILY_USD_CAP"] = "0.015"
    upstream.output_tokens = 1000
    server = project.serve()
    assert code(call(server)) == "ok"
    assert "ratchet cap raise USD --reason" in call(server).text
    assert ratchet_json(project, "cap", "raise", "$0.01", "--reason", "release day")["cap_usd"] == "0.025"
    assert [code(call(server)) for _ in range(2)] == ["ok", "budget_exceeded"]
    ratchet(project, "cap", "correct", "-0.01", "--reason", "refunded")
    assert code(call(server)) == "ok"
    entries = [(made["kind"], made["usd"], made["reason"]) for made in ratchet_json(project, "cap", "log")]
    assert entries == [("correction", "-0.01", "refunded"), ("raise", "0.01", "release day")]
    assert "release day" in ratchet(project, "cap", "log").stdout


def test_raising_a_keys_cap_says_when_the_daily_cap_is_tighter(project):
    ratchet(project, "keys", "create", "ci", "--daily-usd", "1")
    said = ratchet(project, "cap", "raise", "50", "--key", "ci", "--reason", "x").stdout
    assert "the daily cap of the key ci is $51.00" in said
    assert "only $10.00 left" in said


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("raise lots", "Give dollars"),
        ("raise NaN", "Give dollars"),
        ("raise 0", "zero"),
        ("raise 1 --purpose=agnet", "Did you mean agent"),
        ("raise 1 --purpose=", "not a purpose"),
        ("raise 1 --purpose=check", "no daily cap of its own"),
        ("raise 1 --key=", "no key"),
        ("raise 1 --key=gone", "revoked"),
        ("raise 1 --key=gone --purpose=check", "not both"),
        ("correct -1", "Only $0.00"),
        ("correct 1 --day=monday", "YYYY-MM-DD"),
        ("correct 1 --day=9999-12-31", "not come yet"),
        ("correct 1 --kye=gone", "--kye"),
    ],
)
def test_bad_arguments_change_nothing(project, arguments, complaint):
    ratchet(project, "keys", "create", "gone", "--daily-usd", "1")
    ratchet(project, "keys", "revoke", "gone")
    assert complaint in refused(project, "cap", *arguments.split(), "--reason", "x")
    assert ratchet_json(project, "cap", "log") == []
