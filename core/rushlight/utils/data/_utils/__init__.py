"""The parts of the loader: collation, fetching, and worker processes."""
