# Each size of group, whole and ragged, and the widths at which a lane has the most to hold.
VARIANTS = [("als.cu", {"WIDTH": width}) for width in (16, 48, 128, 256, 512, 1008, 1024)]
