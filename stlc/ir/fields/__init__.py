"""Functions of x and y that are stored as data: tables, polygons and maps.

However large the data, a kernel holds only one call for each lookup.

field, stored        what they share; their stored form
table, outline       the data, and its layout in memory, for an outline by `hierarchy`
bilinear, nearest    the lookups in that memory: plain Python, which `codegen.lookups` compiles
"""
