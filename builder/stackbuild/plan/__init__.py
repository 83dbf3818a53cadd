"""From a lock's pins to its recipe: which step installs which file, with which script.

It takes a stack and its resolved lock, and gives that lock with a recipe. It needs no network.
This is the only package that reads `templates/scripts/`, and it runs when a lock is written, so
its rules and scripts may change without changing the image of any lock that has a recipe.

- A *step* is one RUN, and so one layer. `layer.sh` runs its *actions*, which are scripts.
- A *stage* is a FROM and its steps. What is built in a side stage is mounted, not copied.
- A *draft* is the recipe as far as it is known before anything is resolved. It has no files.

A format 1 lock has no recipe, and gets today's each time. So a step may use only the tools
that such a lock has: an old bundle holds nothing else.
"""

from stackbuild.plan.recipe import migrated, named_packages, planned

__all__ = ["migrated", "named_packages", "planned"]
