"""`python -m bevel`."""

from bevel.cli import main

raise SystemExit(main())
