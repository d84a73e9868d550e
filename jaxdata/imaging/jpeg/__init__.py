"""JPEG: our own decoder, which decodes only the part of an image that a window needs.

A run of files goes through these steps:

1. `header` parses each file's segments, and tells whether it is of a common kind.
2. `jpegs` turns each window into a region to decode, and looks up the file's `marks`.
3. `decoder` calls the kernel in `streams`, which does the rest. `workspace` defines its terms.
4. `tables` and `scan` prepare the Huffman tables and the scan's bytes, and `huffman` decodes them.
   With the tables from `skipping`, it passes faster over what lies outside the region.
5. `chunks` undoes DC prediction, and hands the blocks inside the region to `idct`.
6. `planes` makes pixels of the samples, with `upsampling` and `color`.

Files of other kinds, and files that show any damage, go to `libjpeg`, which decodes them whole.
Both decoders give the same pixels.
"""
