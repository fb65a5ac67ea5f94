"""Outlines from vertices, Shapely, GeoJSON and DXF."""
