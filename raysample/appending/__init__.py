"""Adding nodes and edges to a store, as a new version that shares the old one's rows."""
