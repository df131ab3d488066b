"""An adapter for each binary format that needs an extra. Its `open_tables` gives a `Table` for each topic.

ulog        PX4's ULog
bags        ROS 1 and ROS 2 bags, and MCAP; through channels, mcap_records and messages
mdf         ASAM MDF
workbook    Excel, with a table for each sheet
"""
