"""The reader for TVM's Relay text format.

`parser` gives a syntax tree, `scopes` makes it a graph, `schedule` puts the graph's nodes in
order, `inference` types them, and `emission` builds the module. `reader` runs them in turn.
"""
