"""Models, files and peers that several tests share."""
