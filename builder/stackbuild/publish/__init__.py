"""The lab's registry: pushing probed images to it, and choosing and pulling one from it.

It takes local images with their records, and gives `Published` images as their labels describe
them. All state is in tags, since tags are all that every registry can list and add to.

- The *lab* is whoever shares the registry, and `LabRegistry` is the client for it.
- The *hash tag* is a stack's input hash. The first image pushed for those inputs keeps it for good.
- A *claim* is a tag that says which level one image has reached. A *vote* is a tag by which
  pushers that race agree on one image for the hash tag.
- A *moving tag* is `latest`, or its like for another base. It moves back only on request.
- An *event* is a push, a move of such a tag, a withdrawal or its undoing. A stack's *history* is
  its events. With a public key only signed ones count, and an image is *verified* by them.
"""
