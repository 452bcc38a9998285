"""Folders of images. Only `classes` can be imported without Pillow."""
