"""Typing a copy of a graph under guards, and settling how its branches and loops will run."""
