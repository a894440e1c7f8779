"""A search or a proof as it runs: the options, dispatch and the budget."""
