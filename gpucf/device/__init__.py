"""Arrays, memory, compiling and launching on each kind of device. It names no algorithm."""
