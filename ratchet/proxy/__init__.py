"""The metering proxy: it admits a call, reserves its worst case, forwards it, settles and records it.

The entry point is `app.ProxyApp`, or `client.PipelineClient` for Ratchet's own calls. Both go through
`pipeline.Pipeline.serve`: read that first, then `token_bounds`, `forward`, `open_call` and `breaker`.
`failover` stands between the app and the pipeline, and `server` and `exchange` between a socket and the app.
`cohort` orders the steps of concurrent calls.
"""
