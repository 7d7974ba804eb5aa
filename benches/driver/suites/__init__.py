"""Each module measures one kind of work, in a function named `run`."""
