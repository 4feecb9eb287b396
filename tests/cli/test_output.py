import os

import pytest

from tests.support.shop import Shop


@pytest.mark.parametrize("flags", [(), ("--json",)])
async def test_a_reader_that_leaves_changes_neither_the_status_nor_the_reports(project, upstream, flags):
    shop = Shop(project, upstream)
    await shop.bless()
    shop.edit("Look up", "First look up")
    reader, writer = os.pipe()
    os.close(reader)
    check = project.start("check", "--junit", "report.xml", *flags, stdout=writer, stderr=writer)
    os.close(writer)
    assert check.wait() == 0
    assert 'failures="0"' in (project.root / "report.xml").read_text()
