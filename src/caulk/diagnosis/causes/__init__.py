"""Stage 4: the causes of growth, one file each.

A cause reads what was measured, and gives labels. It sees no other cause's: `resolve` settles between them.
"""
