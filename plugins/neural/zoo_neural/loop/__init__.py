"""One compiled loop that runs any table of operations on float32 memory.

`table` describes a row, `operations`, `products` and `signals` say what each does, `vectors` lets
them say it in Python, and `compiling` turns that into machine code, once on a machine.
"""
