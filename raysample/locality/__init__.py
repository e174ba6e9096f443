"""Writing a store anew: in a locality order, in other partitions, or compressed."""
