"""Packs arrays into records, and back: in C, which is built as caulk.rl._c_codec, and the same in NumPy."""
