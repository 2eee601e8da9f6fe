"""Holds the place of `Array`'s late-bound methods, whose signatures are in ``declared.pyi``."""

Declared = object
