"""Takes a lab's images and machines, and gives one HTML page of what runs on which GPU and driver.

- An *entry* is one image or stack, and a row of the page.
- A *judge* gives the verdicts on an entry. Entries that `check` can't tell apart share one.
- A *column* is the verdict of each judge, for one GPU and one driver.
- The *grid* has a column for each kind of GPU and each driver branch. GPUs of one compute
  capability and market get the same verdicts, so they share their columns.

`answers` works out every column, and `page` puts them in the template. The page's script holds no
rule of its own, so it can't disagree with `check`.
"""
