# Those tests need the stand-in driver, so they run in a process of their own.
collect_ignore = ["inside"]
