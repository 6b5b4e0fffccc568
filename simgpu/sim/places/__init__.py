"""Turns places in a kernel's source, and on the stack, into ones that a user can open.

A driver gets source as bare text. So a build only notes which files are on the stack, and the first
finding on a line searches those, and the modules that hold the text, for the string it came from.
"""
