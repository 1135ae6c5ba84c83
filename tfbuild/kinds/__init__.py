"""The kinds of data that a record holds (images, boxes and masks), and the layouts that combine them.

The engine uses `files` to find and check files, `members` to describe examples, `encoder` to make records, `elements`
to decode them, and `thumbnails` to draw them.
"""
