"""The user's own project, read without running any of it.

It takes a folder, and gives a `Project`: what its Python files and notebooks use from elsewhere.
For `run`, it gives the `Package`s that `pip install -e .` would install.

    files      which files are its code, within limits          source    one file's names
    guards     the conditions that make a use optional          notebook  from cells to Python
    modules    which imports the project answers itself         package   what it installs as
    project    the values, and what the files add up to

A *use* is one place that needs a module or a name in one. It is *optional* if the code goes on
without it. A module is the project's *own* if Python would find it among the project's files. A
*main script* is one that a user starts. A file is *reached* if one imports it, however indirectly,
and *stray* otherwise.
"""
