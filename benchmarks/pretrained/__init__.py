"""Pretrained models on real photos and text."""
