"""The adapter to onnx-graphsurgeon, which is imported only when it is used.

Its own importer and exporter lose metadata, overridable inputs and some types and attributes. So graphs are
converted directly, and each graphsurgeon object remembers the value or node that it came from.
"""
