"""Users' files into a store."""
