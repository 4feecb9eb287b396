"""Battles: two blind answers to one prompt, and the vote on them."""
