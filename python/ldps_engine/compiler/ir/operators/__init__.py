"""The operators. Each module defines their constructors, evaluation, derivatives and lowering.

A module imports the operators in which its derivative and its decomposition are written.
"""
