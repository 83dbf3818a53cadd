"""What the files of a Python package say, read without running any of them.

A *distribution* is a wheel or an sdist. This package takes a file's name, its metadata or its
setup.py, and gives the project, the version and the requirements, and what an sdist compiles.
`Interpreter` is the image's Python, which decides the wheels and markers that apply. The host's
Python plays no part.
"""
