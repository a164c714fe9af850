"""Feeds for a model: read from files, or made up to suit it."""

from bevel.tools.feeds.generate import make_feeds
from bevel.tools.feeds.reading import FeedReader
from bevel.tools.feeds.storage import feed_sources, load_feeds, save_arrays

__all__ = ["FeedReader", "feed_sources", "load_feeds", "make_feeds", "save_arrays"]
