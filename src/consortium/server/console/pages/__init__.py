"""One module for each part of the console. `routing` says how a function becomes a route."""
