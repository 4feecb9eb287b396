"""Starts battles and takes the vote on each."""


class Battles:
    pass
