"""Workers as Nebius Serverless Jobs."""
