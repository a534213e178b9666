"""One package for each job of a user. Any may use `converge`, which uses only `takeover`."""
