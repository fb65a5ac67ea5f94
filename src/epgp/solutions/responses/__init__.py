"""The exact response of a linear system to sources, wall values and a start that vary in any way.

Each is a sum of shapes in space times signals in time. The Laplace transform turns a shape into one
steady problem at each of some rates, and a signal into a recurrence at each.
"""
