"""Other programs' trajectories: `sources` finds them, a module for each program reads them, `assembly` stores them."""
