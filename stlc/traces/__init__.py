"""Files, arrays and data frames to a `Log`.

reading     the entry: some sources -> Log
folders     a folder -> the logs in it
sources     a path or an object -> Tables; for text files through delimited, header and rows
formats/    binary files -> Tables; for a file of many topics, those of `recordings`
columns     which table and column holds each signal
timing      which columns hold the time, and in which unit
cells       a column -> numbers, truths, texts or stamps; for text through parsing and dates
topics      a table -> Topic: its Clock (stamps) and its rows
extent      where a log starts and ends
silences    when a topic's signals are unknown
forecast    the data of `solve`; history: the samples to plan on from
"""
