"""From what the user gave to a catalog of images, and from the catalog to their pixels."""
