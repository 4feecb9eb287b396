"""Each dialect to and from one conversation and usage model, with no I/O."""
