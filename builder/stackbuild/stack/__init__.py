"""Stack files, and the fleet files that share their YAML: finding, reading and writing them.

It takes a name or a path as typed, and gives a validated `StackFile`. It uses no network.

    catalogue   from a name to a file              document   YAML, with each value's line
    values      one value, in its one spelling     model      the keys, and what they mean
    source      the keys of a package to compile   folders    the files of a local source
    load        a file with all that it extends    selection  the stacks of a batch
    write       from keys to text                  fleet      a lab's machines
    edit        a change that keeps the comments
    spreadsheet a fleet that is saved as CSV

A *stack* says what an image should hold; its lock says which files that comes to. The *catalogue*
is the stacks that are shipped with stackbuild, and those in the project's stacks/ folder. A
*variant* is a stack on another base than its own, with a lock and a tag of its own. A stack's
*checksum* covers its meaning and not its spelling, so a comment never makes a lock stale.
"""
