"""The date of every file and image: 2000-01-01.

One date for all stacks lets them share layers, and zip can't hold times before 1980.
"""

EPOCH = 946684800
