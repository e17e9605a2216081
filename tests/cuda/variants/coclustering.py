VARIANTS = [("coclustering.cu", {"MULTIPLIES": multiplies}) for multiplies in (0, 1)]
