"""Every call that Python makes to the operating system, other than for plain files."""
