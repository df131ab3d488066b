"""Results for people: terminal text, plots and HTML.

summary, sweep, apprentice, verdicts   one kind of result each; `table` aligns their tables
check_page, junit                      the files of `check`; `log_charts` has its charts

A solution's pictures are made in stages:

demands                   tasks and limits, taken apart at their temporal operators
playback                  the value of any expression along a plan
plane, points, places     which points move in a plane, and the regions that they meet
scene, timeline, series   those as `charts`, which are plain data; `panels` gathers them
svg and page, or figure   charts as a page, or in matplotlib
"""
