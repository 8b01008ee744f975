"""Writes an exported actor in other formats, and proves each by loading it again."""
