"""The files that a mission names.

folder   which may be opened, and keeping their bytes
arrays   CSV and `.npy`, for `param … from`
maps     ROS and Moving AI maps, for `map … from`
"""
