import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DEPLOY = Path(__file__).parents[2] / "deploy"

pytestmark = pytest.mark.sandbox


@pytest.mark.parametrize(("drop_in", "most_exposure"), [(False, 20), (True, 40)])
def test_the_unit_is_valid_and_hardened(program, tmp_path, drop_in, most_exposure):
    unit = tmp_path / "ratchet.service"
    installed = str(Path(sys.executable).parent)
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/ratchet/bin", installed))
    if drop_in:
        (tmp_path / "ratchet.service.d").mkdir()
        shutil.copy(DEPLOY / "bwrap.conf", tmp_path / "ratchet.service.d")

    def analyse(*arguments):
        command = [program("systemd-analyze"), *arguments, unit]
        return subprocess.run(command, capture_output=True, text=True, check=True)

    # An unknown key is only a complaint, with status 0.
    assert "ratchet" not in analyse("verify").stderr
    report = analyse("security", "--offline=true", f"--threshold={most_exposure}", "--json=short")
    is_set = {row["name"]: row["set"] for row in json.loads(report.stdout)}
    assert is_set["NoNewPrivileges="] and is_set["ProtectSystem="]
    assert is_set["RestrictNamespaces=~user"] is not drop_in
