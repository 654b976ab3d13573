"""One page, with no script and nothing to fetch, that shows runs to a person."""
