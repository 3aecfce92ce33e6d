"""The local vision judge, which reads a chart's table from its image with google/deplot."""
