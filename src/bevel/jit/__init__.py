"""The vector language, and all that turns it into running code. It knows no graphs."""
