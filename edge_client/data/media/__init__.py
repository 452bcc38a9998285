"""Images, sounds and texts. Pillow and tokenizers are imported only by what reads images and texts."""
