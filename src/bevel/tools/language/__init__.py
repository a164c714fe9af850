"""Text in and text out, for a language model in a folder."""
