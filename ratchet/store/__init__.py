"""SQLite for asyncio code. The ledger, the traces and the guard each keep a file through it.

Start at `database.Database`. `migrations` brings a file up to date, `integrity` finds damage, `group_commit`
batches writes, `rows` moves many in one statement, `wipe` zeroes what was deleted, and `pagination` makes
cursors.
"""
