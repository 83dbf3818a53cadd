"""The packages that a stack compiles: their files, and all that compiling them takes.

It takes the stack's `source` entries and gives the lock's `Compilation` of each, in four steps.
`origins` pins the files and `contents` reads them. `requirements` writes a *stand-in* for each: a
tiny sdist that declares the same needs, so that the PyPI resolver can treat it as any other
package. `sdists` adds those that the resolver took from an index with no wheel, and that compile
CUDA or C++. `toolchain` then adds gcc, nvcc and the other tools of the stage that compiles each.
"""
