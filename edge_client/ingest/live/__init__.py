"""Reads flows as they arrive, from a growing log, a pipe, or a file that is read once.

A *log* is all the files that a sensor writes under one name: those of each date and each of its
threads, and their rotated and compressed copies.

- ``following`` returns each line of a log once, through rotation and restarts. It builds on
  ``names`` and ``listing`` (which files belong to the log), ``file_tracker`` (which file is which),
  ``cursor`` (how far each has been read), and ``log_file`` and ``chunks`` (reading whole lines).
- ``bookmark`` stores the follower's position on disk.
- ``log_reader`` keeps track of the log's header, and ``parsing`` turns its lines into features.
"""
