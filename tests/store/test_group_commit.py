import asyncio

from ratchet.store.group_commit import GroupCommit


async def test_what_arrives_during_a_commit_shares_the_next_and_no_waiter_can_cancel_it():
    batches, disk = [], asyncio.Event()

    async def commit(items):
        await disk.wait()
        batches.append(items)

    commits = GroupCommit(commit)
    commits.add(1)
    waiter = asyncio.create_task(commits.idle())
    await asyncio.sleep(0)
    commits.add(2)
    commits.add(3)
    waiter.cancel()
    disk.set()
    await commits.idle()
    assert batches == [[1], [2, 3]]
