"""The public `Graph`: write, open, serve; PyG in and out."""
